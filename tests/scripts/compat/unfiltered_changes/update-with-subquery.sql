-- datafusion#24654: UPDATE with an EXISTS subquery changes every row.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
UPDATE a SET x = 0 WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k);
SELECT k, x FROM a ORDER BY k;
-- expect: 1,10
-- expect: 2,0
-- expect: 3,
-- or the error: would change every row

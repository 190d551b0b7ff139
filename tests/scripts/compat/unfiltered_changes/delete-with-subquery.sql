-- datafusion#24654: DELETE with an IN subquery deletes every row.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
DELETE FROM a WHERE k IN (SELECT k FROM b);
SELECT count(*) FROM a;
-- expect: 2
-- or the error: would change every row

-- NOT IN with its own equality repeated inside.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT x FROM a WHERE k NOT IN (SELECT b.k FROM b WHERE b.k = a.k) ORDER BY k;
-- expect: 10
-- expect: 

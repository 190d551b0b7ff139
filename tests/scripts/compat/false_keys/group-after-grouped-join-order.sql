-- After a join to a grouped subquery, GROUP BY k, y is taken to give one row per k, and ORDER BY drops y.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
WITH t AS (SELECT k, sum(x) AS total FROM a GROUP BY k) SELECT t.k, y, max(total) FROM t JOIN b ON t.k = b.k GROUP BY t.k, y ORDER BY t.k, y;
-- expect: 2,5,20
-- expect: 2,6,20
-- expect: 2,7,20

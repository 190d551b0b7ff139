-- After a join to a grouped subquery, GROUP BY k, y is taken to be unique on k, and a later join loses rows.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
WITH t AS (SELECT k, sum(x) AS total FROM a GROUP BY k), g AS (SELECT t.k, y, count(*) AS n FROM t JOIN b ON t.k = b.k GROUP BY t.k, y) SELECT count(*) FROM a JOIN g ON a.k = g.k;
-- expect: 3

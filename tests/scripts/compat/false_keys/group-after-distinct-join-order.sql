-- After a join to a DISTINCT subquery, ORDER BY drops y.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT t.k, y, count(*) FROM (SELECT DISTINCT k FROM a) t JOIN b ON t.k = b.k GROUP BY t.k, y ORDER BY t.k, y;
-- expect: 2,5,1
-- expect: 2,6,1
-- expect: 2,7,1

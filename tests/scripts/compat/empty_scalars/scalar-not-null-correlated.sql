-- datafusion#24513: coalesce of a correlated scalar subquery of a key.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT k, coalesce((SELECT count(*) FROM b WHERE b.k = a.k GROUP BY b.k), 0) FROM a ORDER BY k;
-- expect: 1,0
-- expect: 2,3
-- expect: 3,0

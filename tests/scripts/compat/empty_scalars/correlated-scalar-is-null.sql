-- datafusion#24513: a correlated scalar subquery without a row, tested for NULL.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT k FROM a WHERE (SELECT count(*) FROM b WHERE b.k = a.k GROUP BY b.k) IS NULL ORDER BY k;
-- expect: 1
-- expect: 3

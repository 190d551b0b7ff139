-- datafusion#25507: a correlated filter on the optional side of a LEFT JOIN is applied after it.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
CREATE TABLE c (k INT, z INT);
INSERT INTO c VALUES (NULL, 1), (2, 2);
SELECT k FROM a WHERE EXISTS (SELECT 1 FROM c LEFT JOIN (SELECT * FROM b WHERE b.k = a.k) m ON c.k = m.k WHERE m.y IS NULL) ORDER BY k;
-- expect: 1
-- expect: 2
-- expect: 3
-- or the error: beneath the optional side of an outer join

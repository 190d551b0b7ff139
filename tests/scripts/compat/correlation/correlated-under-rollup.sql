-- datafusion#25519: a correlated ROLLUP loses its total row.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT k FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k GROUP BY ROLLUP (b.k)) ORDER BY k;
-- expect: 1
-- expect: 2
-- expect: 3
-- or the error: beneath ROLLUP

-- A join on IS NOT DISTINCT FROM, followed by a join on =, loses its NULL matches.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
CREATE TABLE c (k INT, z INT);
INSERT INTO c VALUES (NULL, 1), (2, 2);
SELECT b.y, c.z FROM b JOIN c ON b.k IS NOT DISTINCT FROM c.k JOIN a ON a.k = c.z ORDER BY b.y;
-- expect: 5,2
-- expect: 6,2
-- expect: 7,2
-- expect: 9,1

-- A LATERAL DISTINCT with a range correlation gives repeats.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT a.k, l.k FROM a, LATERAL (SELECT DISTINCT b.k FROM b WHERE b.y < a.x AND b.k = 2) l ORDER BY a.k;
-- expect: 1,2
-- expect: 2,2
-- or the error: beneath DISTINCT

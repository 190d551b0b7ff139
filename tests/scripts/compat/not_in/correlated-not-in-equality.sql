-- datafusion#25347: NOT IN a list that depends on the row by an equality.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE c (k INT, z INT);
INSERT INTO c VALUES (NULL, 1), (2, 2);
SELECT k FROM a WHERE 3 NOT IN (SELECT c.k FROM c WHERE c.z = a.k) ORDER BY k;
-- expect: 2
-- expect: 3

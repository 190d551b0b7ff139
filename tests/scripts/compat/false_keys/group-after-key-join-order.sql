-- After a join to a table with a key, GROUP BY key, y is taken to give one row per key, and ORDER BY drops y.
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
CREATE TABLE pk (k INT PRIMARY KEY, name VARCHAR);
INSERT INTO pk VALUES (1, 'ann'), (2, 'bob');
SELECT pk.k, y, count(*) FROM pk JOIN b ON pk.k = b.k GROUP BY pk.k, y ORDER BY pk.k, y;
-- expect: 2,5,1
-- expect: 2,6,1
-- expect: 2,7,1

-- The latest row of each group, by a correlated IN in an ON.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(id INT, g INT, x BIGINT) AS VALUES (1,1,1),(2,1,5),(3,2,4);
SELECT a.id, b.id FROM a JOIN b ON a.g = b.g AND b.id IN (SELECT max(id) FROM b b2 WHERE b2.g = b.g) ORDER BY 1;
-- expect: 1,2
-- expect: 2,3

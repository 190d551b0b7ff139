-- Two marks that are pulled out of a correlated subquery get one name.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(id INT, g INT, x BIGINT) AS VALUES (1,1,1),(2,1,5),(3,2,4);
CREATE TABLE c(k INT, v INT) AS VALUES (1,1),(2,4);
SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.g = a.g AND (EXISTS (SELECT 1 FROM c WHERE c.v = b.x) AND NOT EXISTS (SELECT 1 FROM c WHERE c.k = b.id) OR b.id = a.id + 9));
-- expect: 2
-- or the error: an OR with several subqueries

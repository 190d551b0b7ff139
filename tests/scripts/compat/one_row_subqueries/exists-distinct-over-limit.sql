-- A correlated LIMIT beneath a DISTINCT cannot change whether there is a row.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(id INT, g INT, x BIGINT) AS VALUES (1,1,1),(2,1,5),(3,2,4);
SELECT id FROM a WHERE EXISTS (SELECT DISTINCT 1 FROM (SELECT * FROM b WHERE b.g = a.g LIMIT 1) t) ORDER BY 1;
-- expect: 1
-- expect: 2

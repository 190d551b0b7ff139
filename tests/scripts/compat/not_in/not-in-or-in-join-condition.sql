-- NOT IN under OR in an ON.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(id INT, g INT, x BIGINT) AS VALUES (1,1,1),(2,1,5),(3,2,4);
CREATE TABLE c(k INT, v INT) AS VALUES (1,1),(2,4);
SELECT a.id, b.id FROM a JOIN b ON a.g = b.g AND (a.id NOT IN (SELECT v FROM c) OR b.id = 1) ORDER BY 1;
-- expect: 1,1
-- expect: 2,3

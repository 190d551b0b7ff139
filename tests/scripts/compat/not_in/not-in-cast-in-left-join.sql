-- NOT IN of another integer type, under OR in a LEFT JOIN's ON.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(id INT, g INT, x BIGINT) AS VALUES (1,1,1),(2,1,5),(3,2,4);
CREATE TABLE c(k INT, v INT) AS VALUES (1,1),(2,4);
SELECT a.id, b.id FROM a LEFT JOIN b ON a.g = b.g AND (b.x NOT IN (SELECT v FROM c WHERE k > 1) OR b.id = 2) ORDER BY 1, 2;
-- expect: 1,1
-- expect: 1,2
-- expect: 2,

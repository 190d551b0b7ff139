-- NOT IN a filtered list, under OR in an ON.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(id INT, g INT, x BIGINT) AS VALUES (1,1,1),(2,1,5),(3,2,4);
CREATE TABLE c(k INT, v INT) AS VALUES (1,1),(2,4);
SELECT a.id, b.id FROM a JOIN b ON a.g = b.g AND (a.g NOT IN (SELECT v FROM c WHERE k > 1) OR b.id = 4) ORDER BY 1, 2;
-- expect: 1,1
-- expect: 1,2
-- expect: 2,3

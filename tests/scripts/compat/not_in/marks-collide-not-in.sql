-- NOT IN's marks get one name in a correlated subquery, so its NULL is lost.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE b(g INT, x INT) AS VALUES (1,NULL),(2,7);
CREATE TABLE c(k INT, v INT) AS VALUES (1,1),(2,4);
SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.g = a.g AND (b.x NOT IN (SELECT v FROM c) OR a.id = 9));
-- expect: 2

-- ALL and ANY lose the row of a correlated aggregate without input.
CREATE TABLE a(id INT, g INT) AS VALUES (1,1),(2,2);
CREATE TABLE c(k INT, v INT) AS VALUES (1,1),(2,4);
SELECT id FROM a WHERE id > ANY (SELECT count(*) FROM c WHERE c.v = a.g);
-- expect: 2

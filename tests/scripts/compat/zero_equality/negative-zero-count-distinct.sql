-- count(DISTINCT) counts both zeros if another aggregate stands beside it.
CREATE TABLE t(id INT, f DOUBLE) AS VALUES (1, round(-0.2)), (2, 0.0);
SELECT count(DISTINCT f), count(DISTINCT id) FROM t;
-- expect: 1,2

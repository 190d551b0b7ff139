-- The least of the remaining rows is NULL once only NULLs remain, so it is not sorted.
CREATE TABLE t(id INT, j INT) AS VALUES (1, 5), (2, 7), (3, NULL), (4, NULL);
SELECT id, min(j) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS n FROM t ORDER BY n NULLS FIRST LIMIT 1 OFFSET 2;
-- expect: 1,5

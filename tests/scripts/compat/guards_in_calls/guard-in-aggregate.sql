-- A guarded division fails in an aggregate's argument.
CREATE TABLE t(n INT) AS VALUES (0),(1),(2);
SELECT sum(CASE WHEN n <> 0 AND 10 / n > 2 THEN 1 ELSE 0 END) FROM t;
-- expect: 2

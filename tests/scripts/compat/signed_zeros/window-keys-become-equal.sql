-- Two windows that must stay two expressions.
CREATE TABLE t(f DOUBLE) AS VALUES (1.0),(2.0);
SELECT rank() OVER (ORDER BY f) AS p, rank() OVER (ORDER BY f + 0.0) AS q FROM t ORDER BY p;
-- expect: 1,1
-- expect: 2,2

-- A call with a FILTER is rewritten, and must keep the keys of the call beside it.
CREATE TABLE t AS SELECT value AS j FROM range(4);
SELECT j, avg(j) FILTER (WHERE j > 0) OVER (PARTITION BY j / 2 ORDER BY j ROWS 1 PRECEDING) AS a,
  ntile(1) OVER (PARTITION BY j / 2 ORDER BY j) AS b FROM t ORDER BY j;
-- expect: 0,,1
-- expect: 1,1.0,1
-- expect: 2,2.0,1
-- expect: 3,2.5,1

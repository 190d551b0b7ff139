-- The distinct list is turned round to suit a sorted file, and is not turned back.
COPY (SELECT CAST(value / 2 AS TEXT) AS s FROM range(6)) TO 't.parquet';
CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't.parquet' WITH ORDER (s);
SELECT string_agg(DISTINCT s, ' ' ORDER BY s DESC) FROM t;
-- expect: 2 1 0

-- datafusion#25052: a join of two sorted files claims the order of its build side within equal keys.
COPY (SELECT 1 AS k, value AS y FROM range(2)) TO 'l.parquet';
COPY (SELECT value / 2 AS k FROM range(40)) TO 'r.parquet';
CREATE EXTERNAL TABLE l STORED AS PARQUET LOCATION 'l.parquet' WITH ORDER (y);
CREATE EXTERNAL TABLE r STORED AS PARQUET LOCATION 'r.parquet' WITH ORDER (k);
SELECT r.k, l.y FROM l JOIN r ON l.k = r.k ORDER BY r.k, l.y;
-- expect: 1,0
-- expect: 1,0
-- expect: 1,1
-- expect: 1,1

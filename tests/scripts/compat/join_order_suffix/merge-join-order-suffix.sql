-- datafusion#25052: a sort-merge join claims the order of its buffered side within equal keys.
SET datafusion.optimizer.prefer_hash_join = false;
SET datafusion.execution.target_partitions = 2;
COPY (SELECT 1 AS k FROM range(2)) TO 'l.parquet';
COPY (SELECT 1 AS k, value AS y FROM range(2)) TO 'r.parquet';
CREATE EXTERNAL TABLE l STORED AS PARQUET LOCATION 'l.parquet' WITH ORDER (k);
CREATE EXTERNAL TABLE r STORED AS PARQUET LOCATION 'r.parquet' WITH ORDER (k, y);
SELECT l.k, r.y FROM l JOIN r ON l.k = r.k ORDER BY l.k, r.y;
-- expect: 1,0
-- expect: 1,0
-- expect: 1,1
-- expect: 1,1

-- Sorted Parquet files are chained by their bounds, though each ends in NULLs.
SET datafusion.execution.target_partitions = 2;
COPY (SELECT column1 AS k FROM (VALUES (1), (2), (NULL)) ORDER BY k) TO 'sn/1.parquet';
COPY (SELECT column1 AS k FROM (VALUES (3), (4), (NULL)) ORDER BY k) TO 'sn/2.parquet';
COPY (SELECT column1 AS k FROM (VALUES (5), (6), (NULL)) ORDER BY k) TO 'sn/3.parquet';
CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'sn/';
SELECT k, k IS NULL FROM t ORDER BY k;
-- expect: 1,false
-- expect: 2,false
-- expect: 3,false
-- expect: 4,false
-- expect: 5,false
-- expect: 6,false
-- expect: ,true
-- expect: ,true
-- expect: ,true

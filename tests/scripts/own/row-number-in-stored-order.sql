-- Stock reads a small file, or a few batches, in one partition, and so numbers the rows in their order.
SET datafusion.execution.target_partitions = 1;
COPY (SELECT value % 1000 AS k FROM range(200000)) TO 'small.parquet';
CREATE TABLE batches AS SELECT value % 1000 AS k FROM range(20000);
SET datafusion.execution.target_partitions = 8;
SELECT 'file', count(*) FILTER (WHERE k <> (r - 1) % 1000) FROM (SELECT k, row_number() OVER () AS r FROM 'small.parquet')
UNION ALL
SELECT 'memory', count(*) FILTER (WHERE k <> (r - 1) % 1000) FROM (SELECT k, row_number() OVER () AS r FROM batches)
ORDER BY 1;
-- expect: file,0
-- expect: memory,0

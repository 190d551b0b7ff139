-- A file from pyarrow with the row groups 5, 6, 7 and 1, 2, 3. Each says that it is sorted.
SET datafusion.execution.target_partitions = 1;
SELECT id FROM '$DATA/sorted-within-row-groups.parquet' ORDER BY id LIMIT 2;
-- expect: 1
-- expect: 2

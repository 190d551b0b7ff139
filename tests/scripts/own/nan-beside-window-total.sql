-- NaN is greater than any number. As a join, the window lets the filter reach the file's statistics, which leave NaN out.
COPY (SELECT value % 100 AS site, value % 7 AS n, CASE WHEN value % 50000 = 49999 THEN CAST('NaN' AS DOUBLE) ELSE CAST(value % 1000 AS DOUBLE) END AS x FROM range(200000)) TO 'readings.parquet';
CREATE EXTERNAL TABLE readings STORED AS PARQUET LOCATION 'readings.parquet';

SELECT count(*) AS outliers, max(total) AS most FROM (SELECT x, sum(n) OVER (PARTITION BY site) AS total FROM readings) shares WHERE x > 5000;
-- expect: 4,5996

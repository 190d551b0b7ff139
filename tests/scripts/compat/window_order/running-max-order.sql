-- A running max is NULL until its first value, and ORDER BY must put those rows last.
COPY (SELECT value AS t, CASE WHEN value >= 5 THEN value END AS v FROM range(200000)) TO 'readings.parquet';
CREATE EXTERNAL TABLE readings STORED AS PARQUET LOCATION 'readings.parquet';

SELECT t, max(v) OVER (ORDER BY t ROWS UNBOUNDED PRECEDING) AS peak FROM readings ORDER BY peak LIMIT 3;
-- expect: 5,5
-- expect: 6,6
-- expect: 7,7

-- A table of 5,000 local files with 200 rows each. Whatever is done for each file is most of the time.
SET datafusion.execution.batch_size = 200;
SET datafusion.execution.soft_max_rows_per_output_file = 200;
SET datafusion.execution.minimum_parallel_output_files = 1;
COPY (SELECT value AS id, value * 7919 % 1000 AS sensor_id, value % 997 AS reading FROM range(1000000)) TO 'readings/' STORED AS PARQUET;
SET datafusion.execution.batch_size = 8192;
COPY (SELECT value AS sensor_id, value % 10 AS site FROM range(1000)) TO 'sensors.parquet';
CREATE EXTERNAL TABLE readings STORED AS PARQUET LOCATION 'readings/';
CREATE EXTERNAL TABLE sensors STORED AS PARQUET LOCATION 'sensors.parquet';

SELECT site, count(*) AS n, sum(reading) AS total FROM readings JOIN sensors USING (sensor_id) WHERE site < 5 GROUP BY site;

-- A write of 20 million rows into 100 partitions.
COPY (SELECT value AS id, value % 100 AS day, value * 7919 % 1000003 AS amount, 'customer ' || (value % 50000) AS name FROM range(20000000)) TO 'rows.parquet';
CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 'rows.parquet';

COPY (SELECT * FROM events) TO 'by_day/' STORED AS PARQUET PARTITIONED BY (day);

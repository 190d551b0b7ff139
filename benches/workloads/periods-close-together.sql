-- A range join whose periods cover a thirtieth of a sorted table.
COPY (SELECT value AS t, value % 97 AS v FROM range(16000000) ORDER BY t) TO 'events.parquet';
COPY (SELECT 9000000 + value * 500 AS lo, 9000000 + value * 500 + 100 AS hi FROM range(1000)) TO 'periods.parquet';
CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 'events.parquet';
CREATE EXTERNAL TABLE periods STORED AS PARQUET LOCATION 'periods.parquet';

SELECT count(*) AS n, sum(v) AS total FROM events JOIN periods ON t BETWEEN lo AND hi;

-- A filter leaves rows in only one partition of a scan, and most of the work comes after a join.
COPY (SELECT abs(value) AS id, value * 7919 % 500000 AS k, value % 97 AS v FROM range(16000000)) TO 'facts.parquet';
COPY (SELECT value AS k, 'name ' || (value % 5000) AS n FROM range(500000)) TO 'dims.parquet';
CREATE EXTERNAL TABLE facts STORED AS PARQUET LOCATION 'facts.parquet';
CREATE EXTERNAL TABLE dims STORED AS PARQUET LOCATION 'dims.parquet';

SELECT n, sum(v) AS total, max(md5(n)) AS digest FROM facts JOIN dims USING (k) WHERE id < 4000000 GROUP BY n;

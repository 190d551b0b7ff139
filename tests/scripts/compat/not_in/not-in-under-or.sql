-- datafusion#8241, #25339: NOT IN beside an OR, where the list holds a NULL.
COPY (SELECT value AS id, CASE WHEN value % 1000 <> 1 THEN value END AS ref, value % 100 AS region FROM range(40000)) TO 'accounts.parquet';
CREATE EXTERNAL TABLE accounts STORED AS PARQUET LOCATION 'accounts.parquet';
COPY (SELECT CASE WHEN value <> 199 THEN value * 5 END AS ref, value % 100 AS region, value * 100 AS since FROM range(200)) TO 'blocks.parquet';
CREATE EXTERNAL TABLE blocks STORED AS PARQUET LOCATION 'blocks.parquet';

SELECT count(*) AS n FROM accounts a WHERE a.ref NOT IN (SELECT ref FROM blocks) OR a.region = 0;
-- expect: 400

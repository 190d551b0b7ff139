-- datafusion#25283: EXISTS with an OFFSET asks for at least three partners, and none has more than two.
COPY (SELECT value AS id, CASE WHEN value % 1000 <> 1 THEN value END AS ref, value % 100 AS region FROM range(40000)) TO 'accounts.parquet';
CREATE EXTERNAL TABLE accounts STORED AS PARQUET LOCATION 'accounts.parquet';
COPY (SELECT CASE WHEN value <> 199 THEN value * 5 END AS ref, value % 100 AS region, value * 100 AS since FROM range(200)) TO 'blocks.parquet';
CREATE EXTERNAL TABLE blocks STORED AS PARQUET LOCATION 'blocks.parquet';

SELECT count(*) AS n FROM accounts a WHERE EXISTS (SELECT 1 FROM blocks b WHERE b.region = a.region OFFSET 2);
-- expect: 0

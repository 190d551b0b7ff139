-- A good export is written again by a query that fails midway (the second COPY is meant to fail). The old file must survive.
COPY (SELECT value AS id, value AS v FROM range(100000)) TO 'report.parquet';
COPY (SELECT value AS id, 1000 / (value - 50000) AS v FROM range(100000)) TO 'report.parquet';
-- that must fail

SELECT count(*) AS n FROM 'report.parquet';
-- expect: 100000

-- A cast may change the order of a column's bounds.
COPY (SELECT value - 5 AS n, CAST(value AS VARCHAR) AS code FROM range(120)) TO 't.parquet';
SELECT (SELECT count(*) FROM 't.parquet' WHERE CAST(code AS INT) > 100) AS a, (SELECT count(*) FROM 't.parquet' WHERE CAST(n AS VARCHAR) = '99') AS b,
  (SELECT count(*) FROM 't.parquet' WHERE CAST(n AS BOOLEAN) < true);
-- expect: 19,1,1

-- datafusion#25066: the first page of a list of groups, with the number of groups beside each.
COPY (SELECT value AS id, CASE WHEN value % 2000 <> 7 THEN value % 2000 END AS car, value * 7919 % 53 AS pace,
  CASE value % 41 WHEN 0 THEN CAST('NaN' AS DOUBLE) WHEN 1 THEN NULL WHEN 2 THEN CAST('-inf' AS DOUBLE) ELSE CAST(value * 31 % 977 AS DOUBLE) - 400 END AS drift,
  CASE WHEN value % 13 <> 0 THEN 'driver number ' || CAST(value * 17 % 29 AS VARCHAR) END AS who FROM range(200000)) TO 'laps.parquet';
CREATE EXTERNAL TABLE laps STORED AS PARQUET LOCATION 'laps.parquet';

SELECT pace, count(*) OVER () AS total FROM laps GROUP BY pace ORDER BY pace LIMIT 3;
-- expect: 0,53
-- expect: 1,53
-- expect: 2,53

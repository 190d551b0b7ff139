-- NaN is the greatest float. In a group it wipes out the extreme found so far, so the min loses its 0 and the max its NaN.
COPY (SELECT value % 2 AS k, CASE WHEN value IN (100, 101) THEN CAST('NaN' AS DOUBLE) ELSE CAST(value AS DOUBLE) END AS x FROM range(1000)) TO 'readings.parquet';
CREATE EXTERNAL TABLE readings STORED AS PARQUET LOCATION 'readings.parquet';

SELECT k, min(x) AS lowest, isnan(max(x)) AS has_nan FROM readings GROUP BY k ORDER BY k;
-- expect: 0,0.0,true
-- expect: 1,1.0,true

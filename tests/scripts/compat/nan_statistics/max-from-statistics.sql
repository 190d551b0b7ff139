-- The footer's greatest value leaves the NaN out.
COPY (SELECT CASE WHEN value = 5 THEN CAST('NaN' AS DOUBLE) ELSE CAST(value AS DOUBLE) END AS x FROM range(100)) TO 't.parquet';
SELECT max(x) FROM 't.parquet';
-- expect: NaN

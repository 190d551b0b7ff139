-- The footer's bounds are equal, so the column is replaced by that value.
COPY (SELECT CASE WHEN value = 5 THEN CAST('NaN' AS DOUBLE) ELSE 1.0 END AS x FROM range(100)) TO 't.parquet';
SELECT count(*) FILTER (WHERE isnan(x)) FROM 't.parquet';
-- expect: 1

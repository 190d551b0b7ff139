-- Rounding gives both 0.0 and -0.0, which are equal, so the id decides. A sort puts -0.0 first, and a top-k only those that it meets early.
COPY (SELECT round(CASE WHEN value < 4000 THEN 0.2 ELSE -0.2 END) AS x, value AS id FROM range(100000)) TO 'deltas.parquet';
CREATE EXTERNAL TABLE deltas STORED AS PARQUET LOCATION 'deltas.parquet';

SELECT id FROM deltas ORDER BY x, id LIMIT 2;
-- expect: 0
-- expect: 1

-- A total for each category, where categories are a dictionary of integers. The rewrite joins on them, which DataFusion cannot.
COPY (SELECT arrow_cast(value % 300, 'Dictionary(Int32, Int64)') AS category, value AS v FROM range(200000)) TO 'sales.parquet';
CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'sales.parquet';

SELECT 0 AS most, 0 AS least
UNION ALL
SELECT max(total), min(v) FROM (SELECT v, sum(v) OVER (PARTITION BY category) AS total FROM sales) shares ORDER BY most;
-- expect: 0,0
-- expect: 66766033,0

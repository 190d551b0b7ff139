-- A small plan, which is left static. The filter makes v a constant, the CUBE adds NULLs, and ORDER BY v is dropped.
COPY (SELECT value / 100 AS day, value % 7 AS v FROM range(300)) TO 'sales.parquet';
CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'sales.parquet';

SELECT day, v, count(*) AS n FROM sales WHERE v = 1 GROUP BY CUBE (day, v) ORDER BY v NULLS FIRST, day LIMIT 3;
-- expect: 0,,15
-- expect: 1,,14
-- expect: 2,,14

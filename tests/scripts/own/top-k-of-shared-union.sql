-- Two uses of one aggregate, labelled, and their first rows by label. One branch's top-k bound drops the other's winners.
COPY (SELECT value % 50 AS day, value / 50 AS shop, value AS amount FROM range(400000)) TO 'sales.parquet';
CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'sales.parquet';

WITH totals AS (SELECT day, shop, sum(amount) AS total FROM sales GROUP BY day, shop)
SELECT day, shop, 'net' AS kind, total FROM totals
UNION ALL
SELECT day, shop, 'gross' AS kind, total + 1000000 FROM totals
ORDER BY kind, total LIMIT 2;
-- expect: 0,0,gross,1000000
-- expect: 1,0,gross,1000001

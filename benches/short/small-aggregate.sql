-- An aggregate and a window whose input is too small for any rewrite.
COPY (SELECT value % 100 AS shop, value % 7 AS weekday, value % 1009 AS cents FROM range(40000)) TO 'sales.parquet';
CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'sales.parquet';

SELECT shop, count(*) AS n, count(DISTINCT weekday) AS days, rank() OVER (ORDER BY sum(cents)) AS place FROM sales GROUP BY shop;

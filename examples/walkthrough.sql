COPY (SELECT value AS id, value * 7919 % 200000 AS customer_id, value % 1000 AS product_id, value % 97 AS amount FROM range(8000000)) TO 'sales.parquet';
COPY (SELECT value AS id, 'country ' || (value / 4000) AS country FROM range(200000)) TO 'customers.parquet';
COPY (SELECT value AS id, 'product ' || value AS name FROM range(1000)) TO 'products.parquet';
CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'sales.parquet';
CREATE EXTERNAL TABLE customers STORED AS PARQUET LOCATION 'customers.parquet';
CREATE EXTERNAL TABLE products STORED AS PARQUET LOCATION 'products.parquet';

EXPLAIN ADAPTIVE
SELECT country, sum(amount)
FROM sales
JOIN customers c ON customer_id = c.id
JOIN products p ON product_id = p.id
WHERE p.name LIKE '%77'
GROUP BY country;

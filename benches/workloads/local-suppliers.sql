-- Joined as written, customers meet every supplier of their region before their orders narrow the pairs. No filter helps.
COPY (SELECT value AS customer_id, value % 25 AS region FROM range(150000)) TO 'customers.parquet';
COPY (SELECT value AS supplier_id, value % 25 AS region FROM range(5000)) TO 'suppliers.parquet';
COPY (SELECT value * 7919 % 150000 AS customer_id, value * 104729 % 4999 AS supplier_id, value % 97 AS amount FROM range(3000000)) TO 'orders.parquet';
CREATE EXTERNAL TABLE customers STORED AS PARQUET LOCATION 'customers.parquet';
CREATE EXTERNAL TABLE suppliers STORED AS PARQUET LOCATION 'suppliers.parquet';
CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 'orders.parquet';

SELECT c.region, sum(amount) AS total
FROM customers c JOIN suppliers s ON c.region = s.region
JOIN orders o ON o.customer_id = c.customer_id AND o.supplier_id = s.supplier_id
GROUP BY c.region;

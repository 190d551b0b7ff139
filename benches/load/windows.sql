-- Each client runs a window over a third of the orders, in a small pool.
-- clients: 100
COPY (SELECT value * 4 AS order_id, value * 7919 % 150000 AS customer_id, value * 104729 % 50000017 AS cents FROM range(1500000)) TO 'orders.parquet' OPTIONS ("format.max_row_group_size" 100000);
COPY (SELECT value AS customer_id, 'customer ' || value AS name FROM range(150000)) TO 'customers.parquet';
CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 'orders.parquet';
CREATE EXTERNAL TABLE customers STORED AS PARQUET LOCATION 'customers.parquet';
SET datafusion.runtime.memory_limit = '64M';

SELECT sum(total) FROM (SELECT sum(cents) OVER (PARTITION BY customer_id ORDER BY order_id) AS total FROM orders WHERE order_id < 2000000 + $1);

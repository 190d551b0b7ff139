-- The tables of docs/rewrites.md. It writes them into the folder `shop`.
COPY (SELECT value AS id, value / 10000 AS day, value * 7919 % 200000 AS customer, value * 31 % 50 AS store,
             'status number ' || (value % 5) AS status, value * 104729 % 1000003 AS amount,
             md5(CAST(value AS VARCHAR)) AS note FROM range(4000000))
  TO 'shop/orders.parquet' OPTIONS (max_row_group_size 200000);
COPY (SELECT value AS id, value % 25 AS region, 'customer ' || value AS name FROM range(200000))
  TO 'shop/customers.parquet';
COPY (SELECT value AS id, value * 200 AS first_order, value * 200 + 150 AS last_order FROM range(20000))
  TO 'shop/promotions.parquet';

CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 'shop/orders.parquet';
CREATE EXTERNAL TABLE customers STORED AS PARQUET LOCATION 'shop/customers.parquet';
CREATE EXTERNAL TABLE promotions STORED AS PARQUET LOCATION 'shop/promotions.parquet';

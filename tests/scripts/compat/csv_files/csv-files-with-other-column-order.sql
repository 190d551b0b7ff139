-- Two CSV files of one table have their columns in another order.
COPY (SELECT value AS id, 100 AS price FROM range(10)) TO 't/a.csv';
COPY (SELECT 100 AS price, value AS id FROM range(10)) TO 't/b.csv';
CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't/';

SELECT sum(price) AS price FROM t;
-- expect: 2000
-- or the error: b.csv has its columns in another order

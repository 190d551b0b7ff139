-- Six million facts are joined with 20,000 customers on a text key, and then summed by that key.
COPY (SELECT 'c' || (value * 7919 % 20011) AS k, value % 97 AS v FROM range(6000000)) TO 'facts.parquet';
COPY (SELECT 'c' || value AS k, 'name ' || value AS n FROM range(20011)) TO 'customers.parquet';
CREATE EXTERNAL TABLE facts STORED AS PARQUET LOCATION 'facts.parquet';
CREATE EXTERNAL TABLE customers STORED AS PARQUET LOCATION 'customers.parquet';

SELECT count(*) AS customers, max(s) AS largest FROM (SELECT d.k, n, sum(v) AS s FROM customers d LEFT JOIN facts f ON d.k = f.k GROUP BY d.k, n);

-- datafusion#25414: a subquery scales a column under its old name, and the query reads a struct field.
COPY (SELECT value AS id, value * 2 AS cents, named_struct('city', 'c' || CAST(value % 9 AS VARCHAR)) AS address FROM range(1, 30000)) TO 'payments.json';
CREATE EXTERNAL TABLE payments STORED AS JSON LOCATION 'payments.json';

SELECT id, cents, address['city'] AS city FROM (SELECT id, cents * 100 AS cents, address FROM payments WHERE id < 3);
-- expect: 1,200,c1
-- expect: 2,400,c2

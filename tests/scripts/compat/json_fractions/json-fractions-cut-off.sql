-- JSON whose amounts are whole numbers for the first 2,000 lines, and have fractions later.
COPY (SELECT value AS id, 1 AS amount FROM range(2000)) TO 't/a.json';
COPY (SELECT value AS id, 1.5 AS amount FROM range(2000)) TO 't/b.json';
CREATE EXTERNAL TABLE t STORED AS JSON LOCATION 't/';

SELECT CAST(sum(amount) AS BIGINT) AS amount FROM t;
-- expect: 5000
-- or the error: b.json has a number that does not fit

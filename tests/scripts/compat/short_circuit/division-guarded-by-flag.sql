-- A flag, and not the divisor itself, says which rows may be divided.
COPY (SELECT value % 2 = 1 AS is_sold, value % 2 AS units, 50 + value AS revenue FROM range(200000)) TO 'offers.parquet';
CREATE EXTERNAL TABLE offers STORED AS PARQUET LOCATION 'offers.parquet';

SELECT count(*) AS n FROM offers WHERE is_sold AND revenue / units > 10;
-- expect: 100000

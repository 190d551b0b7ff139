-- Numbers stored as text. The file's greatest text is 99999, but its greatest number is 199999.
COPY (SELECT CAST(value AS VARCHAR) AS code FROM range(200000)) TO 'codes.parquet';
CREATE EXTERNAL TABLE codes STORED AS PARQUET LOCATION 'codes.parquet';

SELECT min(n) AS lowest, max(n) AS highest FROM (SELECT CAST(code AS BIGINT) AS n FROM codes) numbers;
-- expect: 0,199999

-- One row of a large file.
COPY (SELECT value AS user_id, 'user ' || value AS name, value % 50 AS country_id FROM range(1000000)) TO 'users.parquet';
CREATE EXTERNAL TABLE users STORED AS PARQUET LOCATION 'users.parquet';

SELECT name FROM users WHERE user_id = 123456;

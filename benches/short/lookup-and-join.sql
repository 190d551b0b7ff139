-- One row of a large file, joined with a small table. The sources are not provably small, so this is adapted.
COPY (SELECT value AS user_id, 'user ' || value AS name, value % 50 AS country_id FROM range(1000000)) TO 'users.parquet';
CREATE EXTERNAL TABLE users STORED AS PARQUET LOCATION 'users.parquet';
CREATE TABLE countries AS SELECT value AS country_id, 'country ' || value AS country FROM range(50);

SELECT name, country FROM users JOIN countries USING (country_id) WHERE user_id = 123456;

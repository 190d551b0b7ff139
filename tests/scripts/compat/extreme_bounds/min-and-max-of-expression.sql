-- One SELECT with min(day) and the max of an expression. The plan is left static.
COPY (SELECT value / 10000 AS day, value AS odometer, value % 5 AS detour FROM range(400000)) TO 'trips.parquet' OPTIONS (max_row_group_size 10000);
CREATE EXTERNAL TABLE trips STORED AS PARQUET LOCATION 'trips.parquet';

SELECT min(day) AS first_day, max(odometer + detour) AS furthest FROM trips;
-- expect: 0,400003

-- The first visit of each user has no previous place. A field of that NULL struct must be NULL, not the last user's city.
COPY (SELECT value / 4 AS visitor, value AS t, named_struct('city', value % 50, 'floor', value % 3) AS place FROM range(200000)) TO 'visits.parquet';
CREATE EXTERNAL TABLE visits STORED AS PARQUET LOCATION 'visits.parquet';

SELECT count(*) AS visits, count(previous['city']) AS with_previous
FROM (SELECT lag(place) OVER (PARTITION BY visitor ORDER BY t) AS previous FROM visits) steps;
-- expect: 200000,150000

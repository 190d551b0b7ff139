-- A sliding min of a rising column rises, but is taken to fall, so ORDER BY DESC is dropped. No NULL is involved.
COPY (SELECT value AS t FROM range(200000)) TO 'events.parquet';
CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 'events.parquet';

SELECT min(t) OVER (ORDER BY t ROWS 2 PRECEDING) AS since FROM events ORDER BY since DESC NULLS LAST LIMIT 2;
-- expect: 199997
-- expect: 199996

-- A correlation with epoch seconds, beside two distinct counts. It is 1. Without groups stock computes it stably.
COPY (SELECT value AS id, value * 7 AS visitor, 1700000000 + value / 20000 AS second, value / 20000 AS load FROM range(1200000)) TO 'hits.parquet';
CREATE EXTERNAL TABLE hits STORED AS PARQUET LOCATION 'hits.parquet';

SELECT count(DISTINCT id) AS hits, count(DISTINCT visitor) AS visitors, round(corr(second, load), 3) AS r FROM hits;
-- expect: 1200000,1200000,1.0

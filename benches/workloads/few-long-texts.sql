-- A costly test of a text column that has only a few hundred values.
COPY (SELECT value AS id, 'Mozilla/5.0 (X11, Build ' || (value * 7919 % 311) || ') Gecko Firefox' AS agent FROM range(6000000)) TO 'visits.parquet';
CREATE EXTERNAL TABLE visits STORED AS PARQUET LOCATION 'visits.parquet';

SELECT count(*) AS n, max(id) AS last FROM visits WHERE lower(agent) LIKE '%build 17%';

-- Row groups are skipped by a timestamp's bounds cast to TIME.
COPY (SELECT column1 AS id, column2 AS ts FROM (VALUES (1, TIMESTAMP '2020-01-01 12:00:00'), (2, TIMESTAMP '2020-01-02 00:30:00'), (3, TIMESTAMP '2020-01-02 13:00:00'))) TO 'tod.parquet';
SELECT id FROM 'tod.parquet' WHERE CAST(ts AS TIME) < '01:00:00';
-- expect: 2

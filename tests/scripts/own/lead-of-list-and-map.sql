-- Past the end of its partition, a list or a map is NULL, and so is each part of it.
COPY (SELECT value / 4 AS visitor, value AS t, make_array(value) AS items, map(make_array('n'), make_array(value)) AS tags FROM range(80000)) TO 'visits.parquet';
SELECT count(items), count(items[1]), count(tags), count(tags['n'])
FROM (SELECT lead(items) OVER w AS items, lead(tags) OVER w AS tags FROM 'visits.parquet' WINDOW w AS (PARTITION BY visitor ORDER BY t));
-- expect: 60000,60000,60000,60000

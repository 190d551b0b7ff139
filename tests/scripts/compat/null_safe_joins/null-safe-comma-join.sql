-- Null-safe joins that are written as a list of tables.
CREATE TABLE a AS SELECT nullif(value, -1) AS x FROM range(200);
CREATE TABLE b AS SELECT nullif(value, -1) AS x FROM range(200);
CREATE TABLE c AS SELECT nullif(value, -1) AS x FROM range(100);
SELECT count(*) FROM a, b, c WHERE (a.x IS NOT DISTINCT FROM c.x) AND (b.x IS NOT DISTINCT FROM c.x);
-- expect: 100

-- The filter tests the left `j` and `v`, and the projection keeps the right ones.
COPY (SELECT value AS k, value AS j, value * 10 AS v, 'x' || value AS s FROM range(4)) TO 't.parquet';
CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't.parquet';
SELECT count(*), sum(j), count(DISTINCT v), min(length(s)) FROM (
  SELECT r.j, r.v, greatest(l.s, r.s) AS s
  FROM (SELECT b.j, b.v, greatest(a.s, b.s) AS s FROM t a JOIN t b ON a.k = b.k WHERE b.v % 3 = 1 OR a.v + 1 > 14) l
  RIGHT JOIN t r ON l.j + 1 = r.j WHERE l.j IS NULL OR l.v > 10
);
-- expect: 3,4,3,2

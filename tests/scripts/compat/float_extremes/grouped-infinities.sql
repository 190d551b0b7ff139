-- A group of nothing but infinities has an infinite extreme.
CREATE TABLE readings AS SELECT value % 2 AS k, CAST(CASE value % 2 WHEN 0 THEN 'inf' ELSE '-inf' END AS DOUBLE) AS x FROM range(10);
SELECT k, min(x), max(x) FROM readings GROUP BY k ORDER BY k;
-- expect: 0,inf,inf
-- expect: 1,-inf,-inf

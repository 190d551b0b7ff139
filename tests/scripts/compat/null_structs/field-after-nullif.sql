-- A struct that `nullif` has made NULL keeps its values beneath.
CREATE TABLE t AS SELECT value AS id, nullif(named_struct('n', value), named_struct('n', 1)) AS p FROM range(3);
SELECT count(p['n']) AS a, sum(p['n']) AS b, count(*) FILTER (WHERE p['n'] IS NULL) AS c FROM t;
-- expect: 2,2,1

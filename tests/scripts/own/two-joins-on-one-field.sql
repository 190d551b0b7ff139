-- The second join relies on the first one's partitioning by the field.
SET datafusion.optimizer.prefer_hash_join = false;
CREATE TABLE t AS SELECT value AS id, value % 7 AS v, value % 20 AS j,
  named_struct('n', value % 9, 'r', arrow_cast('x', 'RunEndEncoded("run_ends": non-null Int32, "values": Utf8)')) AS p
  FROM range(100);
SELECT a.id, b.p['n'] AS n FROM (SELECT * FROM t WHERE v % 3 = 1) a
  LEFT JOIN (SELECT * FROM t WHERE j >= 2) b ON a.p['n'] = b.id
  RIGHT JOIN (SELECT * FROM t WHERE v = 6 AND j = 6) c ON a.p['n'] = c.id
  ORDER BY 1;
-- expect: 15,6
-- expect: 60,6
-- expect: 78,6

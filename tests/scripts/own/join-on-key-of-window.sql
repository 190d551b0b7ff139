-- The join relies on the window's partitioning by an expression.
SET datafusion.optimizer.prefer_hash_join = false;
SET datafusion.optimizer.enable_leaf_expression_pushdown = false;
CREATE TABLE t AS SELECT value AS id, named_struct('n', value % 9) AS p FROM range(100);
SELECT count(*), sum(r) FROM (SELECT p['n'] AS k, row_number() OVER (PARTITION BY p['n'] ORDER BY id) AS r FROM t) x
  RIGHT JOIN t ON x.k = t.id;
-- expect: 191,606

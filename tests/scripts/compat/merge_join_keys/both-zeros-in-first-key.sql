-- The zeros sort apart and compare equal, so the second key is out of order.
SET datafusion.optimizer.prefer_hash_join = false;
CREATE TABLE a AS SELECT (value % 2 * 2 - 1) * 0.0 AS k, value AS j FROM range(40);
CREATE TABLE b AS SELECT (1 - value % 2 * 2) * 0.0 AS k, value AS j FROM range(40);
SELECT count(*) FROM a JOIN b ON a.k = b.k AND a.j = b.j;
-- expect: 40

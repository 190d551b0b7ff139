-- The buffered key of a filtered outer join is NULL in some rows of a key, and is claimed to be sorted.
SET datafusion.optimizer.prefer_hash_join = false;
SET datafusion.execution.target_partitions = 2;
CREATE TABLE l (lk INT, lv INT) AS VALUES (1, 9), (1, 0), (1, 8), (1, 1);
CREATE TABLE r (rk INT, rv INT) AS VALUES (1, 5), (2, 5);
SELECT count(*) OVER (PARTITION BY lk, rk) FROM l LEFT JOIN r ON lk = rk AND lv > rv;
-- expect: 2
-- expect: 2
-- expect: 2
-- expect: 2

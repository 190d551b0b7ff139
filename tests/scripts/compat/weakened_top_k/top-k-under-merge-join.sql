-- A sort-merge join asks for NULLs first, and the top-k loses its second key.
SET datafusion.optimizer.prefer_hash_join = false;
SET datafusion.execution.target_partitions = 2;
CREATE TABLE l (lk INT NOT NULL, lv INT NOT NULL) AS VALUES (1, 9), (1, 0), (1, 8), (1, 1);
CREATE TABLE r (rk INT) AS VALUES (1), (2);
SELECT lk, lv, rk FROM (SELECT * FROM l ORDER BY lk, lv LIMIT 2) JOIN r ON lk = rk ORDER BY lk, lv, rk;
-- expect: 1,0,1
-- expect: 1,1,1

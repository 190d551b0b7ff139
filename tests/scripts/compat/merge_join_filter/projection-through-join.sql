-- datafusion#24414: the projection moves beneath the join, whose filter then reads other columns.
SET datafusion.optimizer.prefer_hash_join = false;
CREATE TABLE a AS SELECT value % 5 AS k, value AS v, 100 - value AS w FROM range(20);
CREATE TABLE b AS SELECT value AS k, value * 4 AS v FROM range(5);
SELECT a.w, a.k, b.k FROM a JOIN b ON a.k = b.k AND a.v > b.v + 13;
-- expect: 85,0,0

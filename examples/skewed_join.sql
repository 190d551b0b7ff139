-- One customer has four transactions in five, so one partition does most of the join's work.
CREATE TABLE transactions AS SELECT CASE WHEN value % 5 < 4 THEN 0 ELSE value % 100003 END AS customer_id, value % 1009 AS amount FROM range(3000000);
CREATE TABLE offers AS SELECT value / 8 AS customer_id, value % 8 AS tier FROM range(800000);
SET datafusion.execution.target_partitions = 8;
-- As if neither table were small enough to broadcast.
SET aqe.broadcast_threshold = 0;

SET aqe.enabled = false;
EXPLAIN ADAPTIVE SELECT tier, sum(amount) FROM transactions JOIN offers USING (customer_id) GROUP BY tier;
SET aqe.enabled = true;
EXPLAIN ADAPTIVE SELECT tier, sum(amount) FROM transactions JOIN offers USING (customer_id) GROUP BY tier;

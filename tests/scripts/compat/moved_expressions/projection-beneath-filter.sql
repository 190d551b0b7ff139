-- The division is moved beneath the filter that guards it.
CREATE TABLE e AS SELECT value AS k, value % 2 AS d FROM range(10);
SELECT sum(q + d) FROM (SELECT d, 10 / d AS q FROM (SELECT * FROM e WHERE d <> 0 LIMIT 100));
-- expect: 55

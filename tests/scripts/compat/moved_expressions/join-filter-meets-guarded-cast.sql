-- The HAVING removes the one bad row before the cast, but the join's filter is moved beneath both.
SET datafusion.execution.parquet.pushdown_filters = true;
COPY (SELECT value AS id, CASE WHEN value = 999 THEN 'n/a' ELSE CAST(value % 10 AS VARCHAR) END AS code FROM range(1000)) TO 'raw.parquet';
CREATE TABLE dim AS SELECT value AS k FROM range(3);
SELECT count(id) FROM dim JOIN (SELECT id, CAST(code AS BIGINT) AS k FROM (SELECT id, code FROM 'raw.parquet' GROUP BY id, code HAVING max(id) < 999)) clean USING (k);
-- expect: 300

-- The join's filter drops -0.0, which equals the other side's 0.0.
SET datafusion.execution.parquet.pushdown_filters = true;
COPY (SELECT -CAST(value % 100 AS DOUBLE) AS k FROM range(2000)) TO 'zeros.parquet';
CREATE TABLE few AS SELECT CAST(value AS DOUBLE) AS k FROM range(3);
SELECT count(*) FROM few JOIN 'zeros.parquet' z ON few.k = z.k;
-- expect: 20

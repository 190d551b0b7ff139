-- The join's bounds make it index an array by a dictionary.
COPY (SELECT arrow_cast(value % 30, 'Dictionary(Int32, Int64)') AS k FROM range(300)) TO 't.parquet';
SELECT count(*) FROM 't.parquet' a JOIN 't.parquet' b ON a.k = b.k;
-- expect: 3000

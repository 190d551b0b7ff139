-- The label is constant only within each branch. One branch's bound drops the other's winners.
COPY (SELECT value * 7 % 3000 AS total FROM range(3000)) TO 'net.parquet';
COPY (SELECT value * 7 % 3000 + 1000000 AS total FROM range(3000)) TO 'gross.parquet';
SELECT 'net' AS kind, total FROM 'net.parquet' UNION ALL SELECT 'gross', total FROM 'gross.parquet' ORDER BY kind, total LIMIT 2;
-- expect: gross,1000000
-- expect: gross,1000001

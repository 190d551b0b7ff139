-- A row without a partner gets NULL, not the value of the first run.
CREATE TABLE r AS SELECT value AS k, arrow_cast('v' || (value / 2), 'RunEndEncoded("run_ends": non-null Int32, "values": Utf8)') AS c FROM range(4);
SELECT t.value, CAST(c AS VARCHAR) FROM range(3, 600) t LEFT JOIN r ON t.value = r.k ORDER BY 1 LIMIT 2;
-- expect: 3,v1
-- expect: 4,

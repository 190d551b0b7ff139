-- The projection keeps all that the filter reads, so it is moved beneath it, with its division.
CREATE TABLE e AS SELECT value AS k, value % 2 AS d, 1 AS z FROM range(4);
SELECT d, k / d + z AS q FROM e WHERE d <> 0 ORDER BY q;
-- expect: 1,2
-- expect: 1,4

-- A timestamp cast to TIME keeps its order.
SELECT CAST(ts AS TIME) AS t FROM (SELECT column1 AS ts FROM (VALUES (TIMESTAMP '2024-01-01 20:00:00'), (TIMESTAMP '2024-01-02 08:00:00')) ORDER BY ts LIMIT 5) ORDER BY t;
-- expect: 08:00:00
-- expect: 20:00:00

-- datafusion#24787: ORDER BY drops the unnested column after the key of a GROUP BY.
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT k, unnest(ys) AS y FROM (SELECT k, array_agg(y) AS ys FROM b GROUP BY k) ORDER BY k, y;
-- expect: 2,5
-- expect: 2,6
-- expect: 2,7
-- expect: 4,8
-- expect: ,9

-- datafusion#24787: unnested rows count as unique on their key, so the join becomes a semi join.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT count(*) FROM a JOIN (SELECT k, unnest(ys) AS y FROM (SELECT k, array_agg(y) AS ys FROM b GROUP BY k)) u ON a.k = u.k;
-- expect: 3

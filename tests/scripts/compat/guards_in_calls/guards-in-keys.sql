-- Guarded divisions and casts in a FILTER, a group's key, a window and a sort.
CREATE TABLE t(n INT, code VARCHAR) AS VALUES (0, 'n/a'), (1, '7'), (2, '9');
SELECT count(*) FILTER (WHERE n > 0 AND CAST(code AS INT) > 8), count(min(n) = 0 OR 10 / min(n) > 7) OVER ()
FROM t GROUP BY n <> 0 AND 10 / n > 2 ORDER BY min(n) = 0 OR 10 / min(n) = 70;
-- expect: 1,2
-- expect: 0,2

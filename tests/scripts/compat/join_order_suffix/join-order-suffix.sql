-- datafusion#25052: a join claims the order of its build side within equal keys, and the sort is dropped.
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT r.k, l.y FROM (SELECT k, y FROM b ORDER BY y LIMIT 3) l JOIN (SELECT k FROM b ORDER BY k LIMIT 5) r ON l.k = r.k ORDER BY r.k, l.y;
-- expect: 2,5
-- expect: 2,5
-- expect: 2,5
-- expect: 2,6
-- expect: 2,6
-- expect: 2,6
-- expect: 2,7
-- expect: 2,7
-- expect: 2,7

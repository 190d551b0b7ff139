-- A column that ON fixes is NULL in rows without a partner, but ORDER BY drops it. Wrong in only some runs.
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
CREATE TABLE ten (n INT);
INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
SELECT n, b.k FROM ten LEFT JOIN b ON n = y AND b.k = 2 ORDER BY b.k, n LIMIT 3;
-- expect: 5,2
-- expect: 6,2
-- expect: 7,2

-- A constant of the optional side of a LEFT JOIN is NULL in some rows, but ORDER BY drops it.
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
CREATE TABLE ten (n INT);
INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
SELECT n, flag FROM ten LEFT JOIN (SELECT y, 1 AS flag FROM b) m ON n = y ORDER BY flag, n LIMIT 3;
-- expect: 5,1
-- expect: 6,1
-- expect: 7,1

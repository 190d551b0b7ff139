-- A correlated filter is moved above a window, which then numbers the whole table.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT a.k, l.y FROM a, LATERAL (SELECT y, row_number() OVER (ORDER BY y DESC) AS rn FROM b WHERE b.k = a.k) l WHERE rn = 1;
-- expect: 2,7

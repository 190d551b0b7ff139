-- datafusion#25284: EXISTS drops the LIMIT of an uncorrelated side.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
CREATE TABLE ten (n INT);
INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
SELECT k FROM a WHERE EXISTS (SELECT 1 FROM (SELECT * FROM b WHERE b.k = a.k) m JOIN (SELECT n FROM ten ORDER BY n LIMIT 1) t ON m.y = t.n) OR k = 1 ORDER BY k;
-- expect: 1

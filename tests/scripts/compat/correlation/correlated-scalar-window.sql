-- The top row of each partner, by a window in a scalar subquery.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT k, (SELECT max(y) FROM (SELECT y, row_number() OVER (ORDER BY y DESC) AS rn FROM b WHERE b.k = a.k) WHERE rn = 1) FROM a ORDER BY k;
-- expect: 1,
-- expect: 2,7
-- expect: 3,

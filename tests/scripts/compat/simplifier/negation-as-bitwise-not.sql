-- datafusion#24668: minus is simplified as if it were bitwise NOT.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
SELECT k, -(k & 3), k & -k FROM a ORDER BY k;
-- expect: 1,-1,1
-- expect: 2,-2,2
-- expect: 3,-3,1

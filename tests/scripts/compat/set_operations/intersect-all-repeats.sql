-- datafusion#12955: INTERSECT ALL keeps too many copies.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT k FROM b INTERSECT ALL SELECT k FROM a;
-- expect: 2

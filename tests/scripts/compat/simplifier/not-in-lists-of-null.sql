-- datafusion#24246: NOT IN or NOT IN folds to true, and keeps the NULL.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
SELECT count(*) FROM a WHERE x NOT IN (10, 11, 12, 13) OR x NOT IN (20, 21, 22, 23);
-- expect: 2

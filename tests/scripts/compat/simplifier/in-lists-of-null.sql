-- datafusion#24246: two IN lists with nothing in common fold to false, even for NULL.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
SELECT k, x IN (10, 11, 12, 13) AND x IN (20, 21, 22, 23) FROM a ORDER BY k;
-- expect: 1,false
-- expect: 2,false
-- expect: 3,

-- datafusion#23095: TRY_CAST to a narrower integer is dropped from a comparison.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
SELECT count(*) FROM a WHERE TRY_CAST(x * 10 AS TINYINT) > 0;
-- expect: 1

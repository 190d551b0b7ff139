-- datafusion#24998: DELETE ignores its LIMIT.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
DELETE FROM a LIMIT 1;
SELECT count(*) FROM a;
-- expect: 2
-- or the error: would change every row

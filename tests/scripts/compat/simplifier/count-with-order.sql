-- datafusion#25055: count with ORDER BY skips rows whose sort key is NULL.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
SELECT count(k + 0 ORDER BY x) FROM a;
-- expect: 3

-- datafusion#24654: DELETE WHERE x = NULL deletes every row.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
DELETE FROM a WHERE x = NULL;
SELECT count(*) FROM a;
-- expect: 3

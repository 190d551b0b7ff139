-- datafusion#24654: DELETE whose WHERE folds to false deletes every row.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
DELETE FROM a WHERE 1 = 0;
SELECT count(*) FROM a;
-- expect: 3

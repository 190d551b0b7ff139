-- datafusion#24656: EXPLAIN DELETE deletes.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
EXPLAIN DELETE FROM a WHERE k > 1;
SELECT count(*) FROM a;
-- expect: 3

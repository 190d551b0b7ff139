-- datafusion#25340: a constant NOT IN a list that holds a NULL.
CREATE TABLE a (k INT, x INT);
INSERT INTO a VALUES (1, 10), (2, 20), (3, NULL);
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT count(*) FROM a WHERE 3 NOT IN (SELECT k FROM b);
-- expect: 0

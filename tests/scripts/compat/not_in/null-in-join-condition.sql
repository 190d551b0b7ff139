-- NOT IN a list with a NULL is never true, in an ON as anywhere.
CREATE TABLE a AS SELECT value AS id FROM range(4);
CREATE TABLE c AS SELECT nullif(value, 1) AS v FROM range(2);
SELECT
  (SELECT count(*) FROM a x JOIN a y ON x.id = y.id AND (x.id NOT IN (SELECT v FROM c) OR y.id = 2)) AS a,
  (SELECT count(y.id) FROM a x LEFT JOIN a y ON x.id = y.id AND (y.id NOT IN (SELECT v FROM c) OR y.id = 2));
-- expect: 1,1

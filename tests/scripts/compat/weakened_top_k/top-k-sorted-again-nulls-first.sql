-- The top-k loses its second key.
CREATE TABLE l (k INT NOT NULL, v INT NOT NULL) AS VALUES (1, 9), (1, 0), (1, 8), (1, 1);
SELECT v < 2 FROM (SELECT * FROM l ORDER BY k, v LIMIT 2) ORDER BY k NULLS FIRST;
-- expect: true
-- expect: true

-- An = in WHERE beside a join on IS NOT DISTINCT FROM.
CREATE TABLE b (k INT, y INT);
INSERT INTO b VALUES (2, 7), (2, 5), (2, 6), (4, 8), (NULL, 9);
SELECT count(*) FROM b JOIN b b2 ON b.y IS NOT DISTINCT FROM b2.y WHERE b.k = b2.k;
-- expect: 4

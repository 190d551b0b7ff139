-- The distinct list is turned round to share the other's order, and is not turned back.
CREATE TABLE t (g INT, v INT, j INT) AS VALUES (1, 2, 5), (1, 1, 6), (1, 3, 7), (1, 2, 5);
SELECT array_to_string(array_agg(j ORDER BY v), ' '), array_to_string(array_agg(DISTINCT v ORDER BY v DESC), ' ') FROM t GROUP BY g;
-- expect: 6 5 5 7,3 2 1

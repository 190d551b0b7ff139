-- A sliding sum or avg stays NaN after a NaN or an infinity has left its frame.
CREATE TABLE t(id INT, f DOUBLE) AS VALUES (1, 'inf'::DOUBLE), (2, 1.0), (3, 2.0), (4, 3.0);
SELECT id, sum(f) OVER (ORDER BY id ROWS 1 PRECEDING) AS s FROM t ORDER BY id;
-- expect: 1,inf
-- expect: 2,inf
-- expect: 3,3.0
-- expect: 4,5.0

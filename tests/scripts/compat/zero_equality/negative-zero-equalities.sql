-- nullif, CASE x WHEN and a long IN list tell -0.0 from 0.0.
CREATE TABLE t(f DOUBLE) AS VALUES (round(-0.2));
SELECT f = 0, nullif(f, 0) IS NULL, CASE f WHEN 0 THEN true ELSE false END, f IN (0,1,7,8,9) FROM t;
-- expect: true,true,true,true

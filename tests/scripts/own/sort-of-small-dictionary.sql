-- A column that is widened at its scan must not take the order from a sort above it.
CREATE TABLE z AS SELECT value AS id, arrow_cast('s' || (value % 2), 'Dictionary(Int8, Utf8)') AS s FROM range(20);
SELECT s, id, row_number() OVER (ORDER BY id) AS n FROM z WHERE id < 4 ORDER BY s, -id;
-- expect: s0,2,3
-- expect: s0,0,1
-- expect: s1,3,4
-- expect: s1,1,2

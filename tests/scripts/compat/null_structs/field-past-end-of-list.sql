-- An empty list has no first item, and so that item has no field.
CREATE TABLE t AS SELECT value AS id, array_slice(make_array(named_struct('n', value + 40)), 1, value % 2) AS items FROM range(4);
SELECT id, items[1]['n'], count(items[1]['n']) OVER () FROM t ORDER BY id;
-- expect: 0,,2
-- expect: 1,41,2
-- expect: 2,,2
-- expect: 3,43,2

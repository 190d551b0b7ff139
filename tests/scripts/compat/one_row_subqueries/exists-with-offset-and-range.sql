-- Stock drops the OFFSET, and counts 4. It cannot join a count by anything but an equality.
CREATE TABLE t AS SELECT value AS v FROM range(5);
SELECT count(*) FROM t o WHERE EXISTS (SELECT 1 FROM t i WHERE i.v < o.v OFFSET 2);
-- expect: 2
-- or the error: beneath OFFSET or LIMIT

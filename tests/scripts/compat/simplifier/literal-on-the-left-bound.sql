-- datafusion#24763: the strict bound is dropped when its literal is on the left.
CREATE TABLE names (s VARCHAR);
INSERT INTO names VALUES ('a'), ('b'), (NULL);
SELECT count(*) FROM names WHERE s >= 'a' AND 'a' < s;
-- expect: 1

-- datafusion#24763: the same text equality, written both ways, finds no row.
CREATE TABLE names (s VARCHAR);
INSERT INTO names VALUES ('a'), ('b'), (NULL);
SELECT count(*) FROM names WHERE s = 'a' AND 'a' = s;
-- expect: 1

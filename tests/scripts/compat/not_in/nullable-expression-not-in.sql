-- datafusion#25474: NOT IN ignores a NULL that an expression makes from NOT NULL columns.
CREATE TABLE nn (id INT NOT NULL);
INSERT INTO nn VALUES (1), (3);
SELECT count(*) FROM nn WHERE nullif(id, 1) NOT IN (SELECT id + 2 FROM nn);
-- expect: 0

-- datafusion#24513: a scalar subquery of a NOT NULL column is taken never to be NULL.
CREATE TABLE nn (id INT NOT NULL);
INSERT INTO nn VALUES (1), (3);
SELECT (SELECT id FROM nn WHERE id = 2) IS NULL;
-- expect: true

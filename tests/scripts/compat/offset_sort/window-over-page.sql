-- datafusion#24958: a window over a page of an order loses rows.
CREATE TABLE gaps (id INT, v INT);
INSERT INTO gaps VALUES (1, 10), (2, 20), (3, 30), (4, 40), (5, NULL), (6, NULL), (7, 70), (8, 80), (9, NULL);
SELECT id, row_number() OVER (ORDER BY id, v) FROM (SELECT id, v FROM gaps ORDER BY id LIMIT 4 OFFSET 3) ORDER BY id;
-- expect: 4,1
-- expect: 5,2
-- expect: 6,3
-- expect: 7,4

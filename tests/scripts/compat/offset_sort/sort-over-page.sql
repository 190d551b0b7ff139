-- datafusion#24958: a page of an order, sorted again by a further key, loses rows.
CREATE TABLE gaps (id INT, v INT);
INSERT INTO gaps VALUES (1, 10), (2, 20), (3, 30), (4, 40), (5, NULL), (6, NULL), (7, 70), (8, 80), (9, NULL);
SELECT id, v FROM (SELECT id, v FROM gaps ORDER BY id LIMIT 4 OFFSET 3) ORDER BY id, v;
-- expect: 4,40
-- expect: 5,
-- expect: 6,
-- expect: 7,70

-- datafusion#24958: ORDER BY over LIMIT with OFFSET loses rows.
CREATE TABLE ten (n INT);
INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
SELECT n FROM (SELECT n FROM ten LIMIT 4 OFFSET 3) ORDER BY n;
-- expect: 3
-- expect: 4
-- expect: 5
-- expect: 6

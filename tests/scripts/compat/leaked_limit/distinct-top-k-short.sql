-- datafusion#24927: DISTINCT with ORDER BY and LIMIT over sorted inputs gives too few rows.
CREATE TABLE ten (n INT);
INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
WITH s AS (SELECT n FROM ten ORDER BY n LIMIT 3) SELECT DISTINCT n FROM (SELECT * FROM s UNION ALL SELECT * FROM s UNION ALL SELECT * FROM s) ORDER BY n LIMIT 3;
-- expect: 0
-- expect: 1
-- expect: 2

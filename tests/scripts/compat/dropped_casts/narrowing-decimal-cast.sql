-- datafusion#23095: a cast that rounds is dropped from a comparison.
CREATE TABLE prices (id INT, p DECIMAL(10, 4));
INSERT INTO prices VALUES (1, 1.2345), (2, 1.2399), (3, 2.1);
SELECT count(*) FROM prices WHERE CAST(p AS DECIMAL(10, 2)) = CAST(1.23 AS DECIMAL(10, 2));
-- expect: 1

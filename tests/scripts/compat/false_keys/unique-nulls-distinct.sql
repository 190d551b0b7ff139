-- datafusion#23634: DISTINCT of a UNIQUE column keeps both NULLs.
CREATE TABLE uq (email VARCHAR UNIQUE, n INT);
INSERT INTO uq VALUES (NULL, 2), (NULL, 1), ('a', 3);
SELECT DISTINCT email FROM uq ORDER BY email;
-- expect: a
-- expect: 

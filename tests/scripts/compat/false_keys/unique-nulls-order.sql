-- datafusion#23818: ORDER BY drops the key after a UNIQUE column that holds NULLs.
CREATE TABLE uq (email VARCHAR UNIQUE, n INT);
INSERT INTO uq VALUES (NULL, 2), (NULL, 1), ('a', 3);
SELECT email, n FROM uq ORDER BY email, n;
-- expect: a,3
-- expect: ,1
-- expect: ,2

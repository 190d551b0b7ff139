-- The earliest two are chosen by the day of the outer sort, on which all tie.
CREATE TABLE t (ts TIMESTAMP NOT NULL, v INT) AS VALUES ('2020-01-01T05:00:00', 5), ('2020-01-01T01:00:00', 1), ('2020-01-01T04:00:00', 4), ('2020-01-01T02:00:00', 2);
SELECT v < 3 FROM (SELECT * FROM t ORDER BY ts LIMIT 2) ORDER BY date_trunc('day', ts);
-- expect: true
-- expect: true

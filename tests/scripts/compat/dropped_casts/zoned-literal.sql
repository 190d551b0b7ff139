-- datafusion#25095: a timestamp without zone, compared with a literal that has one, is off by the offset.
CREATE TABLE ev AS SELECT TIMESTAMP '2024-03-05 09:00:00' AS ts;
SELECT count(*) FROM ev WHERE ts AT TIME ZONE 'Asia/Tokyo' = TIMESTAMP '2024-03-05 09:00:00' AT TIME ZONE 'Asia/Tokyo';
-- expect: 1

-- datafusion#22142: a literal finer than the column.
CREATE TABLE ev AS SELECT arrow_cast(TIMESTAMP '2024-03-05 09:00:00', 'Timestamp(Second, None)') AS ts;
SELECT count(*) FROM ev WHERE ts >= TIMESTAMP '2024-03-05 09:00:00.5';
-- expect: 0

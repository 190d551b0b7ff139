-- An insert with a small recursive calendar that fails midway (it is meant to). No rows may stay.
CREATE EXTERNAL TABLE t (id BIGINT) STORED AS PARQUET LOCATION 't/';
INSERT INTO t VALUES (1);
INSERT INTO t WITH RECURSIVE d(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 9) SELECT 1000 / (value + n - 90000) FROM d JOIN range(100000) ON value % 10 = n;
-- that must fail
CREATE EXTERNAL TABLE again STORED AS PARQUET LOCATION 't/';

SELECT count(*) AS n FROM again;
-- expect: 1

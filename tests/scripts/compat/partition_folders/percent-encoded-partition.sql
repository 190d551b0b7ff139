-- pyarrow writes the value 10:30 as the folder slot=10%3A30.
CREATE EXTERNAL TABLE t (id BIGINT, slot VARCHAR) STORED AS PARQUET PARTITIONED BY (slot) LOCATION '$DATA/percent-encoded/';
SELECT count(*) FROM t WHERE slot = '10:30';
-- expect: 2

-- The first rows of a log that is in time order, but does not say so. Stock's top-k skips all but the first row groups.
-- Like pyarrow's, the file has no page index.
COPY (SELECT value * 10 + value % 7 AS ts, value * 7919 % 1000 AS host_id, value % 997 AS bytes FROM range(6000000) ORDER BY value) TO 'log.parquet' OPTIONS (max_row_group_size 122880, statistics_enabled 'chunk');
COPY (SELECT value AS host_id, 'host ' || value AS host FROM range(1000)) TO 'hosts.parquet';
CREATE EXTERNAL TABLE log STORED AS PARQUET LOCATION 'log.parquet';
CREATE EXTERNAL TABLE hosts STORED AS PARQUET LOCATION 'hosts.parquet';

SELECT ts, host, bytes FROM log JOIN hosts USING (host_id) ORDER BY ts LIMIT 2;

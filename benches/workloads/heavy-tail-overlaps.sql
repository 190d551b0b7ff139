-- Which outages overlap each session, if any. Most outages are short, and a few last nearly for ever.
COPY (SELECT value AS session_id, value * 7919 % 20000003 AS opened, value * 7919 % 20000003 + value % 300 AS closed FROM range(200000)) TO 'sessions.parquet';
COPY (SELECT value AS outage_id, value * 104729 % 20000003 AS began, value * 104729 % 20000003 + 10000000 / (1 + value * 31 % 5003) / (1 + value * 31 % 5003) AS ended FROM range(5000)) TO 'outages.parquet';
CREATE EXTERNAL TABLE sessions STORED AS PARQUET LOCATION 'sessions.parquet';
CREATE EXTERNAL TABLE outages STORED AS PARQUET LOCATION 'outages.parquet';

SELECT count(*) AS n, count(o.outage_id) AS hit, sum(s.session_id) AS sessions, sum(o.outage_id) AS outages
FROM sessions s LEFT JOIN outages o ON s.opened <= o.ended AND o.began <= s.closed;

-- A list of short texts, tested against a column whose few values come in no order.
COPY (SELECT value % 1000 AS id, make_array('new', 'paid', 'sent', 'lost', 'done')[value * value % 1000003 % 5 + 1] AS status FROM range(10000000)) TO 'visits.parquet';
CREATE EXTERNAL TABLE visits STORED AS PARQUET LOCATION 'visits.parquet';

SELECT count(*) AS n, max(id) AS last FROM visits WHERE status IN ('paid', 'sent');

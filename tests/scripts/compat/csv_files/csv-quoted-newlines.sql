-- A CSV file that DataFusion wrote itself, whose quoted notes hold line ends. Read with default options, it is cut inside a note.
COPY (SELECT CAST(value AS VARCHAR) || 'x' AS id, repeat('dear sir, thanks' || chr(10), 20) || 'yours, me' AS note FROM range(40000)) TO 'notes.csv';
CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'notes.csv';

SELECT count(*) AS n, count(DISTINCT note) AS notes FROM t;
-- expect: 40000,1
-- or the error: notes.csv was cut inside a quoted value

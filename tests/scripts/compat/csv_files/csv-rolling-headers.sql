-- Under declared names, files are read by position, whatever their headers call the columns.
COPY (SELECT 1 AS id, 2 AS y2022, 3 AS y2023) TO 'yr/1.csv';
COPY (SELECT 2 AS id, 3 AS y2023, 4 AS y2024) TO 'yr/2.csv';
CREATE EXTERNAL TABLE t(id INT, prev INT, cur INT) STORED AS CSV LOCATION 'yr/';
SELECT * FROM t ORDER BY id;
-- expect: 1,2,3
-- expect: 2,3,4

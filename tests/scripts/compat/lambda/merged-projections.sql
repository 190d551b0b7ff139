-- datafusion#24372: a lambda's parameter takes the place of a column once its input grows wider.
SET datafusion.sql_parser.dialect = 'duckdb';
COPY (SELECT value AS a, value + 1 AS b, value + 2 AS c, make_array(1, 2) AS l FROM range(3)) TO 't.parquet';
SELECT array_transform(l, e -> e + s) FROM (SELECT l, a + b + c AS s FROM 't.parquet') ORDER BY 1;
-- expect: [4, 5]
-- expect: [7, 8]
-- expect: [10, 11]

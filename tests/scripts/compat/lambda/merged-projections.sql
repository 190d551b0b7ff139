-- datafusion#24372: a lambda's parameter takes the place of a column once its input grows wider.
SET datafusion.sql_parser.dialect = 'duckdb';
SELECT array_transform(sizes, size -> size + 1) FROM (VALUES (make_array(4, 5), 'red', 'large')) items(sizes, colour, fit);
-- expect: [5, 6]

-- Three tables that are provably small.
CREATE TABLE countries AS SELECT value AS country_id, 'country ' || value AS country FROM range(50);
CREATE TABLE cities AS SELECT value AS city_id, value % 50 AS country_id FROM range(500);
CREATE TABLE shops AS SELECT value AS shop_id, value % 500 AS city_id FROM range(2000);

SELECT country, count(*) AS shops FROM shops JOIN cities USING (city_id) JOIN countries USING (country_id) GROUP BY country;

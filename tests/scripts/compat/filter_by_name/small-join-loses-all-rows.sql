-- Three small files, two of which have a column id. In the static plan, a join filter goes to the wrong id.
COPY (SELECT value AS id, 100 + value % 4 AS team_id FROM range(20)) TO 'staff.parquet';
COPY (SELECT 100 + value AS id, value AS budget FROM range(4)) TO 'teams.parquet';
COPY (SELECT 101 AS team_id) TO 'picked.parquet';
CREATE EXTERNAL TABLE staff STORED AS PARQUET LOCATION 'staff.parquet';
CREATE EXTERNAL TABLE teams STORED AS PARQUET LOCATION 'teams.parquet';
CREATE EXTERNAL TABLE picked STORED AS PARQUET LOCATION 'picked.parquet';

SELECT s.id AS person, t.id AS team FROM staff s JOIN teams t ON s.team_id = t.id JOIN picked p ON p.team_id = t.id ORDER BY 1;
-- expect: 1,101
-- expect: 5,101
-- expect: 9,101
-- expect: 13,101
-- expect: 17,101

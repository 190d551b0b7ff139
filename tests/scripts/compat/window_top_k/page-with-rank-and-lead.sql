-- The last row of a page still has a next one, and its rank counts all groups.
CREATE TABLE laps AS SELECT value * 7919 % 53 AS pace FROM range(2000);
SELECT pace, lead(pace) OVER (ORDER BY pace), rank() OVER (ORDER BY pace DESC) FROM laps GROUP BY pace ORDER BY pace LIMIT 2;
-- expect: 0,1,53
-- expect: 1,2,52

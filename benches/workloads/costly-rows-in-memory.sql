-- Most of the work comes after a join of tables in memory, whose reads never wait.
CREATE TABLE facts AS SELECT value AS id, value * 7919 % 200000 AS k, value % 97 AS v FROM range(1500000);
CREATE TABLE dims AS SELECT value AS k, 'name ' || (value % 5000) AS n FROM range(200000);

SELECT sum(v) AS total, max(md5(n)) AS digest FROM facts JOIN dims USING (k);

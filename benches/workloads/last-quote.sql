-- The last quote before each trade. Every earlier quote of the symbol is listed to keep one.
COPY (SELECT value AS trade_id, value * 7919 % 500 AS symbol, value * 104729 % 10000019 AS ts FROM range(100000)) TO 'trades.parquet';
COPY (SELECT value * 31 % 500 AS symbol, value * 10 AS ts FROM range(1000000)) TO 'quotes.parquet';
CREATE EXTERNAL TABLE trades STORED AS PARQUET LOCATION 'trades.parquet';
CREATE EXTERNAL TABLE quotes STORED AS PARQUET LOCATION 'quotes.parquet';

SELECT count(*) AS trades, sum(quoted) AS quoted
FROM (SELECT max(q.ts) AS quoted FROM trades t JOIN quotes q ON q.symbol = t.symbol AND q.ts <= t.ts GROUP BY t.trade_id);

-- The shards' history_events and queries, one row each, with the numbers that one database would have given them.
CREATE OR REPLACE TEMP TABLE shifts AS
WITH sizes AS (
    SELECT shard, history, entity, opened, coalesce(history_events, 0) AS history_events, queries
    FROM gathered_histories
    JOIN (SELECT shard, history, count(*) AS queries FROM gathered_queries GROUP BY ALL) USING (shard, history)
    LEFT JOIN (SELECT shard, history, count(*) AS history_events FROM gathered_history_events GROUP BY ALL) USING (shard, history)
)

SELECT
    shard, history, row_number() OVER whole - 1 AS number,
    (sum(history_events) OVER whole - sum(history_events) OVER own)::BIGINT AS more_events,
    (sum(queries) OVER whole - sum(queries) OVER own)::BIGINT AS more_queries
FROM sizes
WINDOW whole AS (ORDER BY entity, opened), own AS (PARTITION BY shard ORDER BY history);

CREATE OR REPLACE TABLE history_events AS
SELECT gathered_history_events.* EXCLUDE (shard) REPLACE (number AS history, event_number + more_events AS event_number)
FROM gathered_history_events JOIN shifts USING (shard, history);

CREATE OR REPLACE TABLE queries AS
SELECT gathered_queries.* EXCLUDE (shard)
    REPLACE (number AS history, query + more_queries AS query, stop + more_events AS stop)
FROM gathered_queries JOIN shifts USING (shard, history);

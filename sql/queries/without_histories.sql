-- One row per query in `input_queries`, for a table without entities. All of them read one history, which is empty.
CREATE TABLE queries AS
SELECT
    row_number() OVER (ORDER BY time, length(id), id, content, weight, rank_group) - 1 AS query, *,
    0::BIGINT AS history, 0::BIGINT AS stop, NULL::DOUBLE AS since_last,
    hour(time)::VARCHAR AS hour,
    isodow(time)::VARCHAR AS weekday
FROM input_queries;

CREATE TABLE history_events AS
SELECT query AS event_number, query AS revision, * EXCLUDE (query) FROM queries LIMIT 0;

-- One row per query, numbered, with its history and the last event_number of it that was known strictly before its cutoff.
CREATE OR REPLACE TABLE queries AS
WITH lengths AS (
    SELECT history, count(*) AS n FROM history_events GROUP BY history
),

offsets AS (
    SELECT history, entity, opened, (sum(length) OVER (ORDER BY history) - length)::BIGINT AS start
    FROM (SELECT history, entity, opened, coalesce(n, 0) AS length FROM histories LEFT JOIN lengths USING (history))
),

-- The searches in time sort their rows, so they get only each entity's distinct cutoffs.
placed AS (
    SELECT cutoffs.*, history, start
    FROM (SELECT DISTINCT entity, cutoff FROM new_queries) AS cutoffs
    ASOF JOIN offsets ON cutoffs.entity = offsets.entity AND cutoff > opened
),

last_events AS (
    SELECT history, known, max(event_number) AS event_number, arg_max(time, event_number) AS time, arg_max(revision, event_number) AS revision
    FROM history_events
    GROUP BY history, known
),

found AS (
    SELECT placed.* EXCLUDE (start), coalesce(event_number + 1, start) AS stop, revision, known, time
    FROM placed ASOF LEFT JOIN last_events ON placed.history = last_events.history AND cutoff > known
)

SELECT
    row_number() OVER (ORDER BY history, stop, new_queries.time, length(id), id, content, weight, rank_group) - 1 AS query,
    new_queries.*, history, stop, found.revision AS last_revision,
    epoch(new_queries.time) - epoch(found.time) AS gap,
    epoch(cutoff) - epoch(found.known) AS since_last,
    hour(new_queries.time)::VARCHAR AS hour,
    isodow(new_queries.time)::VARCHAR AS weekday
FROM new_queries JOIN found USING (entity, cutoff);

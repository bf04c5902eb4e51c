-- One row per day from $first to $last, entity and item of an event of that day whose label is $positive.
-- A day counts once nine tenths of its events are no longer pending.
CREATE OR REPLACE TEMP TABLE actual_items AS
WITH settled AS (
    SELECT *, time::DATE AS day FROM shown
    WHERE day BETWEEN $first::DATE AND $last::DATE AND is_complete(time)
    QUALIFY avg((known IS NULL)::INTEGER) OVER (PARTITION BY day) <= 0.1
)

SELECT day, entity, name, NULL::BIGINT AS choices FROM settled WHERE label = $positive AND list_count(name) = len(name) GROUP BY ALL;

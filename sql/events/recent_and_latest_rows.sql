-- One row per row of related events that a cutoff from $known_from on can see in a span, or as its key's latest.
-- A correction may move an event to another key or time, so every row of an id that repeats stays.
CREATE TEMP TABLE needed_rows AS
WITH repeated AS (
    SELECT id FROM checked_events WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1
),

latest AS (
    SELECT entity, max(time) AS latest_time
    FROM checked_events ANTI JOIN repeated USING (id)
    WHERE known < $known_from
    GROUP BY entity
)

SELECT checked_events.*
FROM checked_events LEFT JOIN latest USING (entity)
WHERE coalesce(known >= $known_from, true) OR time = latest_time OR id IN (FROM repeated);

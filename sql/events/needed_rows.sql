-- One row per row of an entity that may be scored, or of an event that summaries across entities may hold.
-- The oldest row stays too, so that the log's span is known.
CREATE TEMP TABLE needed_rows AS
WITH flagged_rows AS NOT MATERIALIZED (
    SELECT
        *,
        entity IN (SELECT entity FROM checked_events WHERE epoch_us(time) >= $queried_from)
            OR epoch_us(greatest(time, known)) >= $known_from OR epoch_us(time) = $oldest AS needed
    FROM checked_events
)

-- A correction may move an event to another entity or time, so the revisions of an event stay together.
SELECT * EXCLUDE (needed)
FROM flagged_rows
WHERE needed OR id IN (SELECT id FROM flagged_rows WHERE id IS NOT NULL AND needed);

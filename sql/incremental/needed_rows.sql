-- One row per row that is recent, pending or corrected, or that a window can hold. The oldest row stays too, so that
-- the log's span is known, and so does each entity's latest, which keeps it active.
CREATE TEMP TABLE needed_rows AS
WITH windows AS (
    SELECT entity, list_min(max(known, $window)) AS window_from, max(time) AS latest FROM own_older_events GROUP BY entity
),

chosen AS MATERIALIZED (
    FROM checked_events WHERE known >= recent_from()
    UNION ALL
    FROM checked_events WHERE known IS NULL AND (time >= recent_from() OR time = oldest_time() OR id IS NULL OR id NOT IN (SELECT id FROM cache.repeated))
    UNION ALL
    SELECT older_events.* FROM older_events JOIN windows USING (entity)
    WHERE (known >= window_from OR time = latest) AND time > oldest_time()
    UNION ALL
    FROM older_events WHERE time = oldest_time()
),

-- A correction may move an event to another entity or time, so the revisions of an event stay together.
with_revisions AS (
    SELECT id FROM cache.repeated WHERE corrected OR id IN (SELECT id FROM chosen)
)

FROM chosen ANTI JOIN with_revisions USING (id)
UNION ALL
FROM checked_events SEMI JOIN with_revisions USING (id);

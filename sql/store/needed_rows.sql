-- One row per row that is recent, pending or corrected, or that a window can hold. The oldest row stays too, so that
-- the log's span is known, and so does each entity's latest, which keeps it active.
CREATE TEMP VIEW needed_rows AS
WITH chosen AS NOT MATERIALIZED (
    FROM checked_events WHERE known >= recent_from()
    UNION ALL
    FROM checked_events
    WHERE known IS NULL
        AND (time >= recent_from() OR time = oldest_time() OR id IS NULL OR id NOT IN (SELECT id FROM repeated_ids))
    UNION ALL
    SELECT own_older_events.* FROM own_older_events JOIN windows USING (entity)
    WHERE (known >= window_from OR time = latest) AND time > oldest_time()
    UNION ALL
    FROM checked_events WHERE time = oldest_time() AND known < recent_from()
),

-- A correction may move an event to another entity or time, so the revisions of an event stay together.
with_revisions AS (
    SELECT id FROM repeated_ids WHERE corrected
    UNION
    SELECT id FROM repeated_ids SEMI JOIN chosen USING (id)
)

FROM chosen ANTI JOIN with_revisions USING (id)
UNION ALL
FROM checked_events SEMI JOIN with_revisions USING (id);

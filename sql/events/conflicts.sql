-- One row: how many ids have two different rows that neither known_at can tell apart, and one of them.
WITH conflicting AS (
    SELECT id
    FROM revisions
    WHERE id IS NOT NULL
    GROUP BY id, reported
    -- Pending rows matter only until the event is known.
    HAVING count(*) > 1 AND (max(known) IS NOT NULL OR (reported IS NULL AND bool_or(is_current)))
)

SELECT count(DISTINCT id), min(id) FROM conflicting;

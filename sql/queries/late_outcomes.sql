-- One row: how many train and valid labels miss an event or a correction that came after the next split began, and the
-- most days by which one came after the end of its horizon.
WITH late AS (
    SELECT max(epoch(known) - epoch(ends)) / 86400 AS days
    FROM horizons JOIN outcome_revisions AS events ON horizons.entity = events.entity AND time >= cutoff AND time < ends
    WHERE is_current AND known >= known_by
    GROUP BY horizons.entity, day
)

SELECT count(*), ceil(max(days))::INTEGER FROM late;

-- One row per entity and day of `grid` on which the entity has a visible event from the last $within.
CREATE OR REPLACE TEMP TABLE active AS
WITH active_until AS (
    -- Each revision keeps its entity active until it is too old, or is replaced.
    SELECT entity, known, max(least(replaced, time + $within::INTERVAL)) AS until
    FROM revisions
    WHERE known IS NOT NULL
    GROUP BY entity, known
),

so_far AS (
    SELECT entity, known, max(until) OVER (PARTITION BY entity ORDER BY known) AS until FROM active_until
),

cutoffs AS (
    SELECT entity, day, midnight(day) AS cutoff FROM grid
)

SELECT cutoffs.*
FROM cutoffs ASOF JOIN so_far ON cutoffs.entity = so_far.entity AND cutoff > known
WHERE until >= cutoff;

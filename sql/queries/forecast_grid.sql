-- One row per entity and day that a forecast is trained or evaluated on. `judged_days` lie $every apart, counted from
-- $test_from. For learning, each entity's days are moved by an offset of its own, so that they cover every weekday,
-- and it keeps one in $stride of them.
CREATE OR REPLACE TABLE judged_days AS
WITH span AS (
    SELECT $test_from::TIMESTAMPTZ::DATE AS anchor, min(time)::DATE AS first, max(time)::DATE AS last FROM events
)

SELECT (anchor + n * $every::INTERVAL)::DATE AS day, n
FROM span, unnest(range((first - anchor) // $days::INTEGER - 3, (last - anchor) // $days::INTEGER + 3)) AS numbers (n);

CREATE OR REPLACE TEMP TABLE grid AS

SELECT entity, day FROM grid_entities, judged_days WHERE midnight(day) >= $valid_from::TIMESTAMPTZ
UNION
SELECT entity, day + bucket(entity, $days::INTEGER)::INTEGER FROM grid_entities, judged_days
WHERE (n + bucket('stride' || entity, $stride::INTEGER)) % $stride::INTEGER = 0;

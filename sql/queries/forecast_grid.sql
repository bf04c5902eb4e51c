-- One row per entity and day that a forecast is trained or evaluated on: days $every apart, counted from $test_from.
-- Before $valid_from each entity's days are moved by an offset of its own, so that training covers every weekday.
CREATE OR REPLACE TEMP TABLE grid AS
WITH span AS (
    SELECT $test_from::TIMESTAMPTZ::DATE AS anchor, min(time)::DATE AS first, max(time)::DATE AS last FROM events
),

days AS (
    SELECT (anchor + n * $every::INTERVAL)::DATE AS day
    FROM span, unnest(range((first - anchor) // $days - 3, (last - anchor) // $days + 3)) AS numbers (n)
),

entities AS (
    SELECT DISTINCT entity FROM revisions
)

SELECT entity, day FROM entities, days WHERE midnight(day) >= $valid_from::TIMESTAMPTZ
UNION ALL
SELECT entity, day + bucket(entity, $days)::INTEGER AS moved
FROM entities, days
WHERE moved < $valid_from::TIMESTAMPTZ::DATE;

-- One row, in microseconds: the oldest time, the time from which an event makes its entity one that may be scored
-- from the day $first on, and the time from which all rows are needed. Related events say the last by $known_from.
WITH span AS (
    SELECT
        min(time) AS oldest,
        least($earliest::DATE, (max(time) FILTER (known < coalesce(midnight($as_of::DATE), 'infinity')))::DATE) AS day
    FROM checked_events
),

-- A query's cutoff is no later than when any revision of its event was known.
revised AS (
    SELECT min(known) - INTERVAL 1 SECOND AS seen FROM checked_events
    WHERE NOT $labels_only
        AND id IN (SELECT id FROM checked_events SEMI JOIN repeated_ids USING (id) WHERE time >= midnight($first::DATE - 1))
),

-- The spare time covers clock changes, months of uneven length, and the week that a day's fingerprint holds.
queried AS (
    SELECT coalesce(midnight($first::DATE - 4) - $within::INTERVAL, midnight($first::DATE)) AS since
)

SELECT
    epoch_us(oldest),
    epoch_us(CASE WHEN $labels_only THEN TIMESTAMPTZ '9999-01-01' WHEN $known_from IS NULL THEN since ELSE oldest END),
    epoch_us(coalesce(
        $known_from::TIMESTAMPTZ,
        if($labels_only, least(since, midnight(day)) - INTERVAL 3 HOURS, least(midnight(day - 7) - INTERVAL 3 HOURS, seen))))
FROM span, revised, queried;

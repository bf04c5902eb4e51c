-- One row: how far back scoring reaches from the day $first, or from the newest known event if that is earlier.
WITH span AS (
    SELECT
        min(time) AS oldest,
        least($first::DATE, (max(time) FILTER (known < coalesce(midnight($as_of::DATE), 'infinity')))::DATE) AS day
    FROM checked_events
    WHERE entity IS NOT NULL
),

-- A query's cutoff is no later than when any revision of its event was known.
revised AS (
    SELECT min(known) AS seen FROM checked_events
    WHERE id IN (SELECT id FROM checked_events, span WHERE id IS NOT NULL AND time >= midnight(day - 1))
)

-- The spare days cover clock changes, months of uneven length, and the week that a day's fingerprint holds.
SELECT
    epoch_us(oldest),
    epoch_us(coalesce(midnight(day - 4) - $within::INTERVAL, midnight(day - 1))) AS queried_from,
    epoch_us(least(midnight(day - 9), seen) - to_seconds($seconds)) AS known_from
FROM span, revised;

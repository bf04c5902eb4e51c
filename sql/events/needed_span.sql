-- One row: how far back scoring reaches from the day $first, or from the newest known event if that is earlier.
WITH span AS (
    SELECT
        min(time) AS oldest,
        least($first::DATE, (max(time) FILTER (known < coalesce(midnight($as_of::DATE), 'infinity')))::DATE) AS day
    FROM checked_events
    WHERE entity IS NOT NULL
)

-- The spare days cover clock changes, months of uneven length, and the week that a day's fingerprint holds.
SELECT
    epoch_us(oldest),
    epoch_us(coalesce(midnight(day - 4) - $within::INTERVAL, midnight(day - 1))) AS queried_from,
    epoch_us(midnight(day - 9) - to_seconds($seconds)) AS known_from
FROM span;

-- One row: the geometric mean of the seconds between one key's events in `keyed`, or NULL if no key comes twice.
WITH known_times AS (
    SELECT DISTINCT key, epoch(known) AS known FROM keyed WHERE key IS NOT NULL
),

gaps AS (
    SELECT known - lag(known) OVER (PARTITION BY key ORDER BY known) AS gap FROM known_times
)

SELECT exp(round(avg(ln(gap)), 3)) FROM gaps WHERE gap > 0;

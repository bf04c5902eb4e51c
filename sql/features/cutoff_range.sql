-- One row: the first and last cutoff, in microseconds, and the longest unit that all cutoffs are apart by.
WITH cutoffs AS (
    SELECT DISTINCT epoch_us(cutoff) AS cutoff FROM queries
),

span AS (
    SELECT min(cutoff) AS first, max(cutoff) AS last FROM cutoffs
),

units AS (
    SELECT unit
    FROM unnest([86400000000, 3600000000, 60000000, 1000000, 1]) AS ladder (unit), span, cutoffs
    GROUP BY unit
    HAVING bool_and((last - cutoff) % unit = 0)
)

SELECT first, last, (SELECT max(unit) FROM units) FROM span;

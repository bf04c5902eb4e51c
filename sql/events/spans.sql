-- One row per row of changing attributes, with when its end is known. A later revision of a row ends it too.
WITH written AS (
    SELECT *, try(cells.until + $end_gap::INTERVAL) AS until FROM revisions
)

SELECT
    * EXCLUDE (until),
    least(
        if(cells.is_date AND until = midnight(until), day_end(until), until),
        min(known) OVER (PARTITION BY entity, time ORDER BY known GROUPS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
    ) AS ended
FROM written;

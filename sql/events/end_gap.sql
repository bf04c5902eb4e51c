-- One row: the time from a row's end to the start of its key's next row, if most share one of up to a day.
WITH gaps AS (
    SELECT lead(time) OVER (PARTITION BY entity ORDER BY time, cells.until) AS next, cells.until AS until FROM revisions
),

usual AS (
    SELECT next::TIMESTAMP - until::TIMESTAMP AS gap, count(*) / sum(count(*)) OVER () AS share
    FROM gaps
    WHERE next >= until
    GROUP BY gap
)

SELECT max(gap)::VARCHAR FROM usual WHERE share > 0.5 AND gap > INTERVAL 0 DAYS AND gap <= INTERVAL 1 DAY;

-- One row per zone, 'local' or 'UTC', whose midnights in `times` stand for dates: they are over 1% of the times, and
-- over three times as common as any other whole hour. Every zone's hours begin on a quarter hour of UTC.
WITH quarters AS (
    SELECT t, form, count(*) AS rows FROM times WHERE epoch_us(t) % 900000000 = 0 GROUP BY ALL
),

clocks AS (
    SELECT 'local' AS zone, t::TIMESTAMP::TIME AS clock, rows FROM quarters
    UNION ALL
    SELECT 'UTC', timezone('UTC', t)::TIME, rows FROM quarters WHERE form = 'zoned' AND t <> midnight(t)
),

hours AS (
    SELECT zone, hour(clock) AS hour, sum(rows) AS rows FROM clocks WHERE minute(clock) = 0 GROUP BY ALL
),

counts AS (
    SELECT zone, sum(rows) FILTER (hour = 0) AS midnights, coalesce(max(rows) FILTER (hour > 0), 0) AS others
    FROM hours
    GROUP BY zone
)

SELECT zone
FROM counts, (SELECT count(t) AS total FROM times)
WHERE midnights > 3 * others AND midnights > 0.01 * total AND midnights >= least(3, total)
ORDER BY zone;

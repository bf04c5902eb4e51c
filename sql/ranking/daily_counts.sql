-- One row per item, day on which entities were known to have it, and last day on whose midnight that still stood.
-- An entity counts once a day among `entities`, and among `repeats` if it has had the item before. In `shares`, all its
-- items of the day share a count of 16, so that a few large buyers do not decide. Days count as `date.toordinal` does.
WITH entity_days AS (
    SELECT
        field_item AS name, known::DATE AS day, max(coalesce(replaced::DATE, DATE '9999-01-01')) AS last_day,
        day > min(day) OVER (PARTITION BY entity, name) AS is_repeat,
        (16 << 16) // count(*) OVER (PARTITION BY entity, day) AS share
    FROM revisions
    WHERE known IS NOT NULL AND name IS NOT NULL
    GROUP BY entity, name, day
)

-- The sums are in whole 65,536ths, so that their order does not change them.
SELECT
    item, day - DATE '0001-01-01' + 1 AS day, last_day - DATE '0001-01-01' + 1 AS last_day,
    count(*) << 16 AS entities, count(*) FILTER (is_repeat) << 16 AS repeats, sum(share)::BIGINT AS shares
FROM entity_days JOIN items USING (name)
GROUP BY ALL
ORDER BY item;

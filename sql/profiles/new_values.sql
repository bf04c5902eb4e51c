-- One row per day of `day_steps` and column (`place`) of `profiled_values`: its distinct values, and how many of those no
-- earlier day had.
WITH quarters AS (
    SELECT day, unnest(range(midnight // 900, next_midnight // 900)) AS quarter FROM day_steps
),

recent AS (
    SELECT DISTINCT day, place, value FROM profiled_values JOIN quarters ON floor(epoch(moment) / 900)::BIGINT = quarter
),

first_seen AS (
    SELECT place, value, epoch(min(moment)) AS first FROM profiled_values GROUP BY place, value
)

SELECT day, place, count(*), count(*) FILTER (first >= midnight)
FROM recent JOIN first_seen USING (place, value) JOIN day_steps USING (day)
GROUP BY day, place;

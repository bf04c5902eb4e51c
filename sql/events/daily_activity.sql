-- One row per day from $since and before $until that has events in `measured`: their count, how many are copies of another
-- row, their entities, how many of those were never seen before, and for each number the mean, deviation and count of
-- its log size.
WITH recent AS (
    SELECT * FROM measured JOIN first_seen USING (entity)
    WHERE time >= midnight($since::DATE) AND time < midnight($until::DATE) AND counted
),

sizes AS (
    SELECT day, place, [avg(size), coalesce(stddev_samp(size), 0), count(*)] AS stats
    FROM (
        SELECT day, unnest(range(len(numbers))) AS place, unnest(numbers) AS number, ln(nullif(abs(number), 0)) AS size
        FROM recent
    )
    WHERE isfinite(size)
    GROUP BY day, place
),

counts AS (
    SELECT
        day,
        count(DISTINCT id) + count(*) - count(id) AS events,
        count(*) - count(id) - count(DISTINCT digest) FILTER (id IS NULL) AS copies,
        count(DISTINCT entity) AS entities,
        count(DISTINCT entity) FILTER (first >= midnight(day)) AS new_entities
    FROM recent
    GROUP BY day
)

SELECT * FROM counts LEFT JOIN (SELECT day, map(list(place), list(stats)) FROM sizes GROUP BY day) USING (day);

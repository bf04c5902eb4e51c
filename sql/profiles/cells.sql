-- One row per day, column (`place`) and part of `profile_sample`, and one per slot of that column's sketch.
WITH unnested AS (
    SELECT day, entity, time, day_quarter, unnest(range(len(cells))) AS place, unnest(cells, recursive := true)
    FROM profile_sample
),

distinct_cells AS (
    SELECT
        day, place, size, count(*) AS rows, part IS NOT NULL OR NOT $filled_later[place + 1] AS is_sketched,
        if(place = $time_place, 1 + day_quarter, coalesce(part, 0))::INTEGER AS own_part,
        hash(if(place = $key_place, hash(entity, day), hash(entity, time, value))) AS mark
    FROM unnested
    GROUP BY ALL
)

SELECT
    day, place, coalesce(own_part, -1) AS part, coalesce(slot, -1)::INTEGER AS slot, sum(rows)::DOUBLE AS rows,
    coalesce(sum(size * rows), 0) AS sizes, coalesce(sum(size * size * rows), 0) AS squares,
    count(*) FILTER (is_sketched) AS cells, coalesce(sum(sign) FILTER (is_sketched), 0)::BIGINT AS signs
FROM (SELECT *, (mark >> 40) % $slots AS slot, 2 * ((mark >> 32) % 2)::INTEGER - 1 AS sign FROM distinct_cells)
GROUP BY GROUPING SETS ((day, place, own_part), (day, place, slot));

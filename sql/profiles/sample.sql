-- One row per sampled row of `profiled` on the days of `day_steps`, and per event only one a day.
-- Every time zone begins its days on a quarter hour, and joining by those is much quicker than finding each row's day.
CREATE OR REPLACE TEMP TABLE profile_sample AS
WITH quarters AS (
    SELECT day, step, midnight, unnest(range(midnight // 900, next_midnight // 900)) AS quarter FROM day_steps
)

SELECT day, step, id, entity, time, digest, cells,
    floor(((epoch(time) - midnight) % 86400 + 86400) % 86400 / 21600) AS day_quarter
FROM profiled JOIN quarters ON floor(epoch(moment) / 900)::BIGINT = quarter
WHERE (step = 1 OR if(id IS NULL, digest, hash(id)) % step = 0) AND NOT is_left_out(entity)
QUALIFY id IS NULL OR row_number() OVER (PARTITION BY id, day ORDER BY known NULLS FIRST, digest) = 1;

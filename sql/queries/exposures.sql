-- One row per entity and cutoff of `exposed`: how the treatments meet its label, which looks as far as `ends`.
-- `treated_after` has the days from the cutoff to the first real treatment, and `left_after` those to the entity's exit.
CREATE OR REPLACE TEMP TABLE exposures AS
WITH repeats AS (
    -- How often a control stays one when it is chosen again: always, if controls are a fixed set of entities.
    SELECT (count_if(is_control) + 1) / (count(*) + 1) AS stays
    FROM (
        FROM treatment_rows WINDOW own AS (PARTITION BY entity ORDER BY time)
        QUALIFY lag(is_control) OVER own AND time < lag(time) OVER own + $lasts::INTERVAL + $reach::INTERVAL)
),
touched AS (
    SELECT
        exposed.entity, cutoff,
        min((epoch(time) - epoch(cutoff)) / 86400) FILTER (NOT is_control) AS treated_after,
        count_if(is_control) AS controls
    FROM exposed JOIN treatment_rows AS own ON exposed.entity = own.entity AND time > since AND time < ends
    GROUP BY ALL
)
SELECT
    entity, cutoff,
    coalesce(treated_after, 'inf') AS treated_after,
    coalesce((epoch(exit_time) - epoch(cutoff)) / 86400, 'inf') AS left_after,
    if(controls > 0, pow(coalesce((FROM repeats), 1), 1 - controls), 0) AS control,
    is_held_out(entity, $holdout::DOUBLE) AS held_out
FROM (
    SELECT exposed.*, exits.time AS exit_time
    FROM exposed ASOF LEFT JOIN exit_rows AS exits ON exposed.entity = exits.entity AND cutoff <= exits.time
)
LEFT JOIN touched USING (entity, cutoff);

-- One row per entity of `day_scores` that scored as high as someone who was treated on that day, at most once in $lasts.
-- Without a score, all of that day count. The holdout among them would have been treated as the others were.
CREATE OR REPLACE TABLE chosen AS
WITH thresholds AS (
    SELECT day, min(score) AS threshold
    FROM day_scores SEMI JOIN (SELECT entity, time::DATE AS day FROM treatment_rows) USING (entity, day)
    GROUP BY day
),
reached AS (
    SELECT entity, day, (epoch(day) - epoch(min(day) OVER ())) // epoch($lasts::INTERVAL) AS stretch
    FROM day_scores JOIN thresholds USING (day)
    WHERE coalesce(score >= threshold, true)
)
SELECT entity, min(day) AS day, midnight(min(day)) AS cutoff, is_held_out(entity, $holdout::DOUBLE) AS is_control
FROM reached GROUP BY entity, stretch;

-- One row per published score that has a label, for the days on which nine tenths of the rows are no longer pending.
-- A key that a day has twice, as a log without ids can, cannot be matched to its label and is left out.
WITH unique_labels AS (
    SELECT * FROM labels_by_key QUALIFY count(*) OVER (PARTITION BY day, key) = 1
),

matched AS (
    SELECT * EXCLUDE (key)
    FROM published JOIN unique_labels USING (day, key)
    QUALIFY avg(pending::INTEGER) OVER (PARTITION BY published.day) <= 0.1
)

SELECT * EXCLUDE (pending) REPLACE (coalesce(weight, 1) AS weight) FROM matched WHERE label IS NOT NULL ORDER BY day, position;

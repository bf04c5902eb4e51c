-- One row per row of `horizons`, with its survival label: $most for each horizon that is over, plus the whole days until its
-- first row of `outcome_events`, up to the last of those horizons. `label` has what was known when the next split began,
-- and `latest_label` what is known by now. An event in a horizon that is not over would count only the early ones.
CREATE OR REPLACE TEMP TABLE labelled AS
WITH lengths AS (
    SELECT unnest($days::INTEGER[]) AS days
),
finished AS (
    SELECT
        cutoff, known_by, count(*) FILTER (settles <= known_by) AS over, max(days) FILTER (settles <= known_by) AS longest,
        count(*) AS latest_over, max(days) AS latest_longest
    FROM (
        SELECT *, label_settles(cutoff + to_days(days - $days[1])) AS settles
        FROM (SELECT DISTINCT cutoff, begins, known_by FROM horizons), lengths)
    WHERE settles <= labels_until() AND NOT has_gap(cutoff, begins + to_days(days))
    GROUP BY ALL
),
firsts AS (
    SELECT
        horizons.entity, cutoff,
        (min(time) FILTER (known < known_by AND coalesce(replaced >= known_by, true)))::DATE - any_value(begins)::DATE AS days,
        (min(time) FILTER (replaced IS NULL))::DATE - any_value(begins)::DATE AS latest_days
    FROM horizons
    JOIN outcome_events ON horizons.entity = outcome_events.entity AND time >= begins AND time < begins + to_days($days[-1])
    GROUP BY ALL
)
SELECT
    entity, day, cutoff, split, (over * $most + least(days, longest))::DOUBLE AS label,
    (latest_over * $most + least(latest_days, latest_longest))::DOUBLE AS latest_label
FROM horizons JOIN finished USING (cutoff, known_by) LEFT JOIN firsts USING (entity, cutoff);

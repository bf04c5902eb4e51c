-- One row: where the valid and test splits begin, counted back from the newest label.
-- A length that the job leaves out is a tenth of the labelled span, in whole days and at least $least of them.
-- Under ten days of labels on events are cut at any time of day.
-- A label with a horizon takes $wait to be known, so the valid split is longer by the days whose labels would be dropped.
-- The last stretch of `label_span`, of the length $unlabelled, has no labels yet.
WITH span AS (
    SELECT first, last, (midnight(last) - $unlabelled::INTERVAL)::DATE AS last_day FROM label_span
),

lengths AS (
    SELECT
        *,
        last_day - first::DATE + 1 AS days,
        days >= 10 OR $has_horizon OR coalesce($valid_days, $test_days) IS NOT NULL AS in_days,
        coalesce($valid_days, greatest(round(days / 10), $least))::INTEGER AS valid_days,
        last_day + 1 - coalesce($test_days, greatest(round(days / 10), 1))::INTEGER AS test_day,
        (epoch_us(last) - epoch_us(first)) // 10 AS tenth
    FROM span
)

SELECT
    if(in_days, midnight(test_day - valid_days + $has_horizon::INTEGER - $wait::INTERVAL), last - to_microseconds(2 * tenth)),
    if(in_days, midnight(test_day), last - to_microseconds(tenth))
FROM lengths;

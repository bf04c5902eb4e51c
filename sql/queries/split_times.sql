-- One row: where the valid and test splits begin, counted back from the newest label of `label_span`.
-- A length that the job leaves out is a tenth of the labelled span, in whole days, and from $least to $most of them.
-- Under ten days of labels that need no wait are cut at any time of day.
-- Days without complete labels do not count, so the valid split is longer by the wait, and either by any gap.
WITH span AS (
    SELECT
        first, last, last::DATE AS last_day, last_day - first::DATE + 1 AS days, label_wait() > INTERVAL 0 DAYS AS waits,
        list_filter(list_transform(range(days), lambda n: last_day - n::INTEGER), lambda day: has_labels(day)) AS usable
    FROM label_span
),

lengths AS (
    SELECT
        *,
        days >= 10 OR waits OR coalesce($valid_days, $test_days) IS NOT NULL AS in_days,
        coalesce($valid_days, greatest(least(round(days / 10), $most), $least))::INTEGER AS valid_days,
        coalesce($test_days, greatest(least(round(days / 10), $most), 1))::INTEGER AS test_days,
        coalesce(usable[test_days], last_day + 1 - test_days) AS test_day,
        (test_day - label_wait())::DATE - (NOT waits)::INTEGER AS last_valid,
        coalesce(last_valid + 1 - list_filter(usable, lambda day: day <= last_valid)[valid_days], valid_days)::INTEGER AS valid_span,
        (epoch_us(last) - epoch_us(first)) // 10 AS tenth
    FROM span
)

SELECT
    if(in_days, midnight(test_day - valid_span + waits::INTEGER - label_wait()), last - to_microseconds(2 * tenth)),
    if(in_days, midnight(test_day), last - to_microseconds(tenth))
FROM lengths;

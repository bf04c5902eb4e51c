-- One row per query, for a table of labels: each row of `label_rows` from day $first to day $last.
CREATE OR REPLACE TABLE new_queries AS
SELECT
    COLUMNS('^(entity|time|id|label|weight|rank_group|keys|content|field_.*)$'),
    time::DATE AS day,
    time AS cutoff,
    -- A train or valid label must have been known when the next split began.
    CASE
        WHEN label IS NULL OR $valid_from IS NULL THEN NULL
        WHEN time >= $test_from::TIMESTAMPTZ THEN 'test'
        WHEN time >= $valid_from::TIMESTAMPTZ THEN if(known <= $test_from::TIMESTAMPTZ, 'valid', NULL)
        WHEN known <= $valid_from::TIMESTAMPTZ THEN 'train'
    END AS split
FROM label_rows
WHERE $first IS NULL OR day BETWEEN $first::DATE AND $last::DATE;

-- One row per query, for a table of labels: each row of `label_rows` from day $first to day $last.
CREATE OR REPLACE TABLE listed_queries AS
SELECT
    COLUMNS('^(entity|time|id|label|weight|rank_group|keys|content|field_.*)$'),
    time::DATE AS day,
    time AS cutoff,
    if(label IS NULL, NULL, split_of(time, $valid_from, $test_from)) AS split
FROM label_rows
WHERE $first IS NULL OR day BETWEEN $first::DATE AND $last::DATE;

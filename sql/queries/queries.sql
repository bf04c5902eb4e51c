-- One row per query, with its history and the `stop` of the events that were known strictly before its cutoff.
CREATE TABLE own_queries AS
SELECT
    * EXCLUDE (block, key_number) REPLACE (make_timestamptz(cutoff) AS cutoff),
    hour(time) AS hour,
    isodow(time) AS weekday
FROM found_queries POSITIONAL JOIN block_queries;

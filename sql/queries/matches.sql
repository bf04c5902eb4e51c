-- One row: the share of the queries in `our_keys` whose key is in `their_keys`, the share of those keys that some
-- query has, and a few keys of each side that the other lacks.
WITH ours AS (
    SELECT key, count(*) AS queries FROM our_keys GROUP BY key
),

theirs AS (
    SELECT DISTINCT key, true AS listed FROM their_keys
)

SELECT
    coalesce(sum(queries) FILTER (listed), 0) / sum(queries),
    coalesce(count(queries) FILTER (listed) / nullif(count(listed), 0), 0),
    min(ours.key, 3) FILTER (listed IS NULL AND ours.key IS NOT NULL),
    min(theirs.key, 3) FILTER (queries IS NULL)
FROM ours FULL JOIN theirs ON ours.key = theirs.key;

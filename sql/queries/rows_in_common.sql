-- One row per test query that two models' warehouses share, with its number in each.
-- Equal keys, which only a log without ids can have, are paired off in the order of their labels.
WITH ours AS (
    SELECT *, row_number() OVER (PARTITION BY key ORDER BY label, query) AS copy FROM our_tests
),

theirs AS (
    SELECT *, row_number() OVER (PARTITION BY key ORDER BY label, query) AS copy FROM their_tests
)

SELECT ours.query AS ours, theirs.query AS theirs
FROM ours JOIN theirs USING (key, copy)
ORDER BY ours.query;

-- One row per test query that two models' warehouses share, with its number and label in each.
-- Equal keys, which only a log without ids can have, are paired off in the order of their labels.
WITH ours AS (
    SELECT *, row_number() OVER (PARTITION BY key ORDER BY label, query) AS copy FROM our_tests
),

theirs AS (
    SELECT *, row_number() OVER (PARTITION BY key ORDER BY label, query) AS copy FROM their_tests
)

SELECT
    ours.query AS ours,
    theirs.query AS theirs,
    -- A sum of floats can differ in its last digits from run to run.
    ours.label = theirs.label OR coalesce(abs(as_number(ours.label) - as_number(theirs.label)) < 1e-6, false) AS same_label
FROM ours JOIN theirs USING (key, copy)
ORDER BY ours.query;

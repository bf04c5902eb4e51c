-- One row per history that a query reads: an entity's log, for as long as none of it is restated.
-- A correction takes the old revision out of the log, so it opens a new history for the cutoffs after it.
CREATE OR REPLACE TABLE histories AS
WITH corrections AS (
    SELECT DISTINCT entity, replaced FROM revisions WHERE replaced IS NOT NULL
),

read_by_a_query AS (
    SELECT
        new_queries.entity, coalesce(replaced, '-infinity') AS opened, min(cutoff) AS first_cutoff, max(cutoff) AS last_cutoff
    FROM new_queries ASOF LEFT JOIN corrections ON new_queries.entity = corrections.entity AND cutoff > replaced
    GROUP BY ALL
)

SELECT row_number() OVER (ORDER BY entity, opened) - 1 AS history, *, count(*) OVER (PARTITION BY entity) = 1 AS sole
FROM read_by_a_query;

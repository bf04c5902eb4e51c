-- One row per distinct value of $column at the given $shares of the training period, with its own mid-rank share.
-- Exact, so the same on every run, and built from a sort, which can spill to disk where quantile() cannot.
WITH cells AS (
    SELECT COLUMNS([$column]) AS number FROM query_table($table)
),

counted AS (
    SELECT number, count(*) AS copies FROM cells WHERE isfinite(number) GROUP BY number
),

ranked AS (
    SELECT
        number,
        (sum(copies) OVER (ORDER BY number) - copies) / sum(copies) OVER () AS below,
        sum(copies) OVER (ORDER BY number) / sum(copies) OVER () AS up_to
    FROM counted
)

SELECT DISTINCT number, (below + up_to) / 2 AS share
FROM unnest($shares::DOUBLE[]) AS wanted (share) ASOF JOIN ranked ON wanted.share >= below
ORDER BY number;

-- One row per key in `input_queries`: its number, its first and last cutoff, and its block. A block has whole keys, and about
-- $size queries and rows of `input_rows`. A query without a key gets the key '', which no row has.
CREATE OR REPLACE TEMP TABLE key_blocks AS
WITH of_queries AS (
    SELECT coalesce(key, '') AS key, count(*) AS queries, min(epoch_us(cutoff)) AS first, max(epoch_us(cutoff)) AS last
    FROM input_queries
    GROUP BY 1
),

of_rows AS (
    SELECT key, count(*) AS rows FROM input_rows GROUP BY key
)

SELECT
    key, first, last, row_number() OVER by_key AS key_number,
    (sum(queries + coalesce(rows, 0)) OVER by_key // $size)::BIGINT AS block
FROM of_queries LEFT JOIN of_rows USING (key)
WINDOW by_key AS (ORDER BY key ROWS UNBOUNDED PRECEDING);

-- One row per published row that answers a query. A key that a day has twice, as a log without ids can, is left out.
WITH numbered AS (
    SELECT day, key, row_number() OVER (ORDER BY day, position) - 1 AS row FROM published
),

unique_queries AS (
    SELECT * FROM queries_by_key QUALIFY count(*) OVER (PARTITION BY day, key) = 1
)

SELECT query, row FROM unique_queries JOIN numbered USING (day, key) ORDER BY row;

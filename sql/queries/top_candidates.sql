-- One row per entity and each of its best $top_k candidates. Equal scores are ranked by the candidates' ids.
WITH ranked AS (
    SELECT query, entity, keys, candidate_keys, row_number() OVER (PARTITION BY entity ORDER BY ranking_score::FLOAT DESC, id) AS rank
    FROM ranking_scores JOIN queries USING (query)
    QUALIFY rank <= $top_k
)

SELECT query, keys.*, candidate_keys.*, rank FROM ranked ORDER BY min(keys) OVER (PARTITION BY entity), rank;

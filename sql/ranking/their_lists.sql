-- One row per query and each of the $top_k items that someone else scored highest. One that the log lacks is -1, a miss.
SELECT query, row_number() OVER (PARTITION BY query ORDER BY score DESC, name) - 1 AS place, coalesce(item, -1) AS item
FROM rival_rows LEFT JOIN items USING (name)
QUALIFY place < $top_k;

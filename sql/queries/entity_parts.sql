-- One row per entity of `pair_counts`, with its part. Parts follow the keys, and are equal in size, with at most about $most pairs.
CREATE OR REPLACE TABLE entity_parts AS
SELECT
    entity,
    ((sum(pairs) OVER (ORDER BY keys, entity) - pairs) * (1 + (sum(pairs) OVER () - 1) // $most) // sum(pairs) OVER ())::BIGINT AS part
FROM pair_counts;

-- One row per query that is made for an entity at a midnight: each row of `entity_days`, with what it does not say filled in.
CREATE OR REPLACE TABLE entity_queries AS
SELECT *, cutoff AS time, 1.0::DOUBLE AS weight, NULL::VARCHAR AS rank_group, 0 AS content
FROM (
    FROM entity_days
    UNION ALL BY NAME
    SELECT id, label, NULL::VARCHAR AS split FROM events WHERE false
);

-- One row per query and item of its label. Unless items $repeat, those that the query can see its entity have are left out.
CREATE OR REPLACE TABLE label_items AS
WITH distinct_items AS (
    SELECT DISTINCT entity, cutoff, name FROM horizon_items WHERE name IS NOT NULL
),

had AS (
    SELECT entity, field_item, min(known) AS known, replaced FROM revisions WHERE NOT $repeat GROUP BY ALL
)

SELECT distinct_items.*
FROM distinct_items ANTI JOIN had
    ON distinct_items.entity = had.entity AND name = field_item AND known < cutoff AND coalesce(replaced, 'infinity') >= cutoff;

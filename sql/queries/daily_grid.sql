-- One row per entity and day from $first to $last.
CREATE OR REPLACE TEMP TABLE grid AS
SELECT entity, $first::DATE + n::INTEGER AS day
FROM grid_entities, range($last::DATE - $first::DATE + 1) AS days (n);

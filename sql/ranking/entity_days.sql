-- One row per query whose label has an item. The label is their number.
CREATE OR REPLACE TEMP TABLE entity_days AS
SELECT entity, day, cutoff, split, count(*)::DOUBLE AS label FROM horizons JOIN wanted USING (entity, cutoff) GROUP BY ALL;

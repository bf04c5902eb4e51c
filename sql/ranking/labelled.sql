-- One row per query whose label has an item. The label is their number.
CREATE OR REPLACE TEMP TABLE labelled AS
SELECT entity, day, cutoff, split, count(*)::DOUBLE AS label FROM horizons JOIN label_items USING (entity, cutoff) GROUP BY ALL;

-- One row per query whose label has an item. The label is their number.
CREATE OR REPLACE TEMP TABLE labelled AS
SELECT entity, day, cutoff, split, count(*)::DOUBLE AS label FROM horizons JOIN label_items USING (entity, cutoff) GROUP BY ALL;

-- How many lists each day has, those of entities that went on to have no item included.
CREATE OR REPLACE TABLE lists_by_day AS SELECT day, count(*) AS lists FROM horizons GROUP BY day;

-- One row per active entity, with its key cells.
SELECT entity, min(keys) AS keys FROM revisions SEMI JOIN active USING (entity) GROUP BY entity;

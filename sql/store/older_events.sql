-- One row per event that was known before every cutoff and never corrected, so that it needs no ordering by revision.
-- `older_events` has those in the span of a window across entities, and `own_older_events` those of queried entities.
CREATE VIEW corrected_ids AS
SELECT id FROM repeated_ids WHERE corrected;

CREATE VIEW older_events AS
FROM rows_in_span ANTI JOIN corrected_ids USING (id);

CREATE VIEW own_older_events AS
FROM rows_of_queried ANTI JOIN corrected_ids USING (id)
WHERE known < recent_from();

-- A row for each event of the entities that have one from `since` on. The whole log is scanned only for those that are
-- not among the scored.
CREATE TEMP MACRO sightings(since) AS TABLE
SELECT entity, time FROM rows_of_queried
UNION ALL
SELECT entity, time FROM checked_events
SEMI JOIN (SELECT entity FROM checked_events ANTI JOIN queried_entities USING (entity) WHERE time >= since) USING (entity);

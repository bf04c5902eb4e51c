-- A row for each event of the entities that have one from `since` on. The whole log is scanned only for those that are
-- not among the scored.
CREATE TEMP MACRO sightings(since) AS TABLE
SELECT entity, time FROM rows_of_queried
UNION ALL
SELECT entity, time FROM checked_events
SEMI JOIN (SELECT entity FROM checked_events ANTI JOIN queried_entities USING (entity) WHERE time >= since) USING (entity);

-- One row per event that was known before every cutoff and never corrected, so that it needs no ordering by revision.
-- `own_older_events` has those of the entities that may be scored.
CREATE VIEW corrected_ids AS
SELECT id FROM cache.repeated WHERE corrected;

CREATE VIEW older_events AS
SELECT * EXCLUDE (segment)
FROM cache.checked ANTI JOIN corrected_ids USING (id)
WHERE known < recent_from() AND time >= oldest_time();

CREATE VIEW own_older_events AS
FROM rows_of_queried ANTI JOIN corrected_ids USING (id)
WHERE known < recent_from();

-- One row per event that was known before every cutoff and never corrected, so that it needs no ordering by revision.
CREATE VIEW corrected_ids AS
SELECT id FROM cache.repeated WHERE corrected;

CREATE VIEW older_events AS
SELECT * EXCLUDE (segment)
FROM cache.checked ANTI JOIN corrected_ids USING (id)
WHERE known < recent_from() AND time >= oldest_time();

CREATE TABLE queried_entities AS
SELECT DISTINCT entity FROM checked_events WHERE time >= queried_from();

CREATE VIEW own_older_events AS
FROM older_events SEMI JOIN queried_entities USING (entity);

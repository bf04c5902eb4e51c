-- One row per event that was known before every cutoff and never corrected, so that it needs no ordering by revision.
-- `older_events` has those in the span of a window across entities, and `own_older_events` those of queried entities.
CREATE VIEW corrected_ids AS
SELECT id FROM repeated_ids WHERE corrected;

CREATE VIEW older_events AS
FROM rows_in_span ANTI JOIN corrected_ids USING (id);

CREATE VIEW own_older_events AS
FROM rows_of_queried ANTI JOIN corrected_ids USING (id)
WHERE known < recent_from();

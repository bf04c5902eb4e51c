-- One row per entity that may be scored. The bound on `time` lets the scan skip the rest of the log.
CREATE TABLE queried_entities AS
SELECT DISTINCT entity
FROM checked_events
WHERE time >= queried_from() - INTERVAL 3 HOURS AND time::DATE >= queried_from()::DATE;

-- One row per entity that may be scored and has older events: when the last $window of them began to be known, and the
-- time of its latest.
CREATE TEMP TABLE windows AS
SELECT entity, list_min(max(known, $window)) AS window_from, max(time) AS latest FROM own_older_events GROUP BY entity;

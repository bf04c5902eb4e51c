-- One row per horizon and known event inside it, with the user's columns, for the user's aggregate to run over.
CREATE OR REPLACE TEMP VIEW horizon_events AS
SELECT horizons.entity AS "(entity)", horizons.day AS "(day)", cells.*
FROM horizons JOIN events ON horizons.entity = events.entity AND time >= cutoff AND time < ends
WHERE known IS NOT NULL;

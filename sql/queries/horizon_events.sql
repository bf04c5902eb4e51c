-- One row per horizon and event inside it, with the user's columns, for the user's aggregate to run over.
-- Each event is as it was known when the next split began, so that nothing from that split changes a label.
CREATE OR REPLACE TEMP VIEW horizon_events AS
SELECT horizons.entity AS "(entity)", horizons.day AS "(day)", cells.*
FROM horizons JOIN outcome_revisions AS revisions ON horizons.entity = revisions.entity AND time >= begins AND time < ends
WHERE known < known_by AND coalesce(replaced >= known_by, true);

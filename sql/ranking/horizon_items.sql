-- One row per horizon and line inside it, as that was known when the next split began.
CREATE OR REPLACE TEMP VIEW horizon_items AS
SELECT horizons.entity, cutoff, field_item AS name
FROM horizons JOIN revisions ON horizons.entity = revisions.entity AND time >= cutoff AND time < ends
WHERE known < known_by AND coalesce(replaced >= known_by, true);

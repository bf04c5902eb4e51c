-- One row per query and line of its basket, as that was known when the next split began.
CREATE OR REPLACE TEMP VIEW horizon_items AS
SELECT horizons.entity, cutoff, field_item AS name
FROM horizons JOIN revisions ON horizons.entity = revisions.entity AND time = basket_time
WHERE known < known_by AND coalesce(replaced >= known_by, true);

-- One row per entity and day on which `treatment_rows` chose it, for a treatment or as a control.
CREATE OR REPLACE TABLE chosen AS
SELECT entity, time::DATE AS day, min(time) AS cutoff, bool_and(is_control) AS is_control FROM treatment_rows GROUP BY ALL;

-- One row per event that vocabularies and scalers are fitted on: those known before the valid split.
CREATE OR REPLACE VIEW training_events AS
SELECT * FROM events
WHERE known IS NOT NULL AND coalesce(known < (SELECT valid_from FROM boundaries), given_split = 'train');

CREATE OR REPLACE VIEW training_queries AS
SELECT * FROM queries WHERE split = 'train';

CREATE OR REPLACE VIEW training_history_events AS
SELECT * FROM history_events SEMI JOIN training_events USING (revision);

-- No rows: for this connection, the views of `training_period.sql` have all that a refit learns from.
CREATE TEMP VIEW training_events AS
FROM events WHERE known IS NOT NULL;

CREATE TEMP VIEW training_queries AS
FROM queries;

CREATE TEMP VIEW training_history_events AS
FROM history_events;

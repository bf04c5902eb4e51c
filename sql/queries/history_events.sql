-- One row per history and event revision that one of its queries can see.
CREATE TABLE own_events AS
SELECT
    event_number, history, revision, make_timestamptz(known) AS known, time, COLUMNS('^(label$|field_)'), gap,
    hour(time) AS hour,
    isodow(time) AS weekday
FROM block_rows JOIN found_events ON block_rows.rowid = position;

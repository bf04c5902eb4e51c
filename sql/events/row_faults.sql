-- One row per row of `cast_events`, with what is wrong with it, if anything. `possible_rows` has the others.
CREATE TEMP VIEW row_faults AS
WITH bounds AS NOT MATERIALIZED (
    SELECT
        *,
        make_timestamptz(getvariable('years')[1]::BIGINT, 1, 1, 0, 0, 0, 'UTC') AS earliest,
        make_timestamptz(getvariable('years')[2]::BIGINT + 1, 1, 1, 0, 0, 0, 'UTC') AS latest
    FROM cast_events
)

SELECT
    * EXCLUDE (earliest, latest),
    CASE
        WHEN time < earliest OR time >= latest THEN 'far time'
        WHEN known >= latest THEN 'far known'
        WHEN known < time THEN 'early'
        WHEN entity IS NULL THEN 'no entity'
        WHEN time IS NULL THEN 'no time'
    END AS fault,
    CASE fault
        WHEN 'far known' THEN known::VARCHAR
        WHEN 'early' THEN known || ' before ' || time
        WHEN 'far time' THEN time::VARCHAR
        ELSE coalesce('the id ''' || id || '''', 'the row of ' || time)
    END AS named
FROM bounds;

CREATE TEMP VIEW possible_rows AS
SELECT * EXCLUDE (fault, named) FROM row_faults WHERE fault IS NULL;

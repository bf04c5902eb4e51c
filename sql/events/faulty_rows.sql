-- One row: how many rows have no entity, no time, a known_at before their time, or a time outside the years from
-- $first_year to $last_year, each with an example.
WITH rows AS (
    SELECT
        *,
        coalesce('the id ''' || id || '''', 'the row of ' || time) AS named,
        make_date($first_year, 1, 1)::TIMESTAMPTZ AS earliest,
        make_date($last_year + 1, 1, 1)::TIMESTAMPTZ AS latest
    FROM (SELECT entity, time, id, known FROM cast_events)
    WHERE entity IS NULL OR time IS NULL OR known < time OR time < earliest OR greatest(time, known) >= latest
)

SELECT
    (count(*) FILTER (entity IS NULL), min(named) FILTER (entity IS NULL)) AS no_entity,
    (count(*) FILTER (time IS NULL), min(named) FILTER (time IS NULL)) AS no_time,
    (count(*) FILTER (known < time), min(known || ' before ' || time) FILTER (known < time)) AS early,
    (count(*) FILTER (time < earliest OR time >= latest), min(time::VARCHAR) FILTER (time < earliest OR time >= latest)),
    (count(*) FILTER (known >= latest), min(known::VARCHAR) FILTER (known >= latest)) AS never_known
FROM rows;

-- One row per query, for labels on events: each event from day $first to day $last, with its cutoff.
WITH in_range AS (
    SELECT * EXCLUDE (cells, revision), time::DATE AS day
    FROM query_events
    -- The wider bounds on `time` let a scan skip the rest of the log.
    WHERE $first IS NULL OR (
        time BETWEEN midnight($first::DATE - 1) AND midnight($last::DATE + 2)
        AND day BETWEEN $first::DATE AND $last::DATE
    )
)

SELECT
    * EXCLUDE (known, given_split, seen),
    -- Where a clock change repeats midnight, it can resolve to after the event.
    -- An event that a correction moves to an earlier time must not see itself.
    least(if($as_of = 'event', time, midnight(day)), time, seen) AS cutoff,
    -- The label of this very row must also have been known before the next split began.
    CASE
        WHEN label IS NULL THEN NULL
        WHEN $valid_from IS NULL THEN if(is_complete(time), given_split, NULL)
        WHEN time >= $test_from::TIMESTAMPTZ OR known < if(time < $valid_from::TIMESTAMPTZ, $valid_from, $test_from)::TIMESTAMPTZ
            THEN split_of(time, $valid_from, $test_from)
        WHEN is_complete(time) THEN 'refit'
    END AS split
FROM in_range;

-- One row per key and tick at which a sum changes: of the `signals` known in each of up to four $spans before it.
-- A revision enters the running_sums when it is known, and leaves a span when it is too old or is replaced. The signals are
-- whole numbers, so the running sums are exact and no other day in the run can change a digit.
-- Times count back from the last cutoff, in ticks of $tick microseconds: a unit that every cutoff falls on.
WITH stays AS (
    -- Place 1 is the entry into all spans; places 2 to 5 are the exits.
    SELECT
        key, place, if(place = 1, 1, -1) * COLUMNS('^signal_.*') AS '\0',
        if(place = 1, enters, greatest(replaced, enters - span)) AS back
    FROM signals, unnest(list_prepend(0, $spans::BIGINT[])) WITH ORDINALITY AS spans (span, place)
),

netted AS (
    SELECT
        key,
        (least(back, $first + 1) + $tick - 1) // $tick AS ticks,  -- all before the $first cutoff is one entry
        sum(COLUMNS('^signal_(.*)') * (place IN (1, 2))::BIGINT)::BIGINT AS 'sum_0_\1',
        sum(COLUMNS('^signal_(.*)') * (place IN (1, 3))::BIGINT)::BIGINT AS 'sum_1_\1',
        sum(COLUMNS('^signal_(.*)') * (place IN (1, 4))::BIGINT)::BIGINT AS 'sum_2_\1',
        sum(COLUMNS('^signal_(.*)') * (place IN (1, 5))::BIGINT)::BIGINT AS 'sum_3_\1'
    FROM stays
    WHERE back > 0
    GROUP BY 1, 2
)

SELECT key, ticks, (sum(COLUMNS('^sum_.*')) OVER so_far)::BIGINT AS '\0'
FROM netted
WINDOW so_far AS (PARTITION BY key ORDER BY ticks DESC ROWS UNBOUNDED PRECEDING);

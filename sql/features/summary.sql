-- One row per key and cutoff in `summary_queries`: the sums in the key's `running_sums` just before that cutoff.
WITH cutoffs AS (
    SELECT DISTINCT key, cutoff, ($last - epoch_us(cutoff)) // $tick AS ticks FROM summary_queries
)

SELECT cutoffs.key, cutoff, coalesce(COLUMNS('^sum_.*'), 0) AS '\0'
FROM cutoffs ASOF LEFT JOIN running_sums ON cutoffs.key = running_sums.key AND cutoffs.ticks < running_sums.ticks;

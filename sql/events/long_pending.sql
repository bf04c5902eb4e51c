-- One row: how many events are pending though nearly all others became known in half their age, and their first day.
WITH usual AS (
    SELECT max(known) AS newest, approx_quantile(epoch(known) - epoch(time), 0.99) AS wait
    FROM revisions
    WHERE known IS NOT NULL
)

SELECT count(*), min(time)::DATE
FROM revisions, usual
WHERE is_current AND reported IS NULL AND epoch(newest) - epoch(time) > greatest(2 * wait, 7 * 86400);

-- One row per day and number of whole days that its rows took to become known, before $as_of: how many did.
-- As in rows_by_day.sql, rows are first counted by quarter hours.
WITH quarters AS (
    SELECT floor(epoch(time) / 900) AS quarter, (epoch_us(known) - epoch_us(time)) // 86400000000 AS lag, count(*) AS rows
    FROM checked_events
    WHERE known < coalesce(midnight($as_of::DATE), 'infinity')
    GROUP BY quarter, lag
)

SELECT to_timestamp(quarter * 900)::DATE AS day, lag, sum(rows)::BIGINT
FROM quarters
GROUP BY day, lag
ORDER BY day, lag;

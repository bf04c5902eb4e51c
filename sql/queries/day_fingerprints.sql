-- One row per day in $days: a fingerprint of its own rows in `own_rows`, and of the `known_rows` of the week before it.
-- Outcomes that arrive during or after the day change nothing, and neither does dropping old files from the log.
WITH days AS (
    SELECT unnest($days::DATE[]) AS day
),

own AS (
    SELECT time::DATE AS day, sum(digest) AS digest FROM own_rows
    WHERE time BETWEEN midnight(list_min($days::DATE[]) - 1) AND midnight(list_max($days::DATE[]) + 2)
    GROUP BY day
),

known_by_day AS (
    SELECT known::DATE AS day, sum(md5_number_lower(concat_ws(' ', id, epoch_us(known), content))) AS digest
    FROM known_rows
    WHERE known BETWEEN midnight(list_min($days::DATE[]) - 8) AND midnight(list_max($days::DATE[]) + 1)
    GROUP BY day
)

SELECT days.day, md5(concat_ws(' ', 'day', any_value(own.digest), sum(known_by_day.digest)))
FROM days
LEFT JOIN own ON days.day = own.day
LEFT JOIN known_by_day ON known_by_day.day BETWEEN days.day - 7 AND days.day - 1
GROUP BY days.day;

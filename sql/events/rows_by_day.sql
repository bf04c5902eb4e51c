-- One row per day that has rows: how many. Every time zone begins its days on a quarter hour,
-- so rows are first counted by quarter hours, which is much quicker than finding each row's day.
WITH quarters AS (
    SELECT floor(epoch(time) / 900) AS quarter, count(*) AS rows FROM possible_rows GROUP BY quarter
)

SELECT to_timestamp(quarter * 900)::DATE AS day, sum(rows)::BIGINT
FROM quarters
GROUP BY day
ORDER BY day;

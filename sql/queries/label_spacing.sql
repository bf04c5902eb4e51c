-- One row: the most days between two of the last labelled days in `label_rows`. A shorter split might hold none.
WITH last_days AS (
    SELECT DISTINCT time::DATE AS day FROM label_rows WHERE label IS NOT NULL AND is_complete(time) ORDER BY day DESC LIMIT 4
)

SELECT coalesce(max(days), 1) FROM (SELECT day - lag(day) OVER (ORDER BY day) AS days FROM last_days);

-- One row per day on which rows became known, before $as_of.
SELECT known::DATE AS day, count(*)
FROM checked_events
WHERE known < coalesce(midnight($as_of::DATE), 'infinity')
GROUP BY day
ORDER BY day;

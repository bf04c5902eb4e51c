-- One row per event of a history and line of its basket that has an item.
WITH opened AS (
    SELECT history, any_value(entity) AS entity, min(cutoff) AS first_cutoff FROM queries GROUP BY history
)

SELECT event_number, item, lines.*
FROM history_events AS baskets
JOIN opened USING (history)
JOIN revisions AS lines ON opened.entity = lines.entity AND baskets.known = lines.known AND baskets.time = lines.time
JOIN items ON lines.field_item = name
WHERE coalesce(replaced >= first_cutoff, true);

-- One row per category in `categories` that comes at least $min_count times, most frequent first, up to $most.
SELECT category
FROM categories
WHERE category IS NOT NULL
GROUP BY category
HAVING count(*) >= $min_count
ORDER BY count(*) DESC, category
LIMIT $most;

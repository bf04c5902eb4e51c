-- One row per id that has several rows, of which one is in the segments from $first_new on.
CREATE TEMP TABLE shared_ids AS
SELECT id, count(known) > 1 AS corrected, min(time) AS first, min(segment) AS lowest, max(segment) AS highest
FROM cache.checked
WHERE id IN (SELECT id FROM cache.checked WHERE segment >= $first_new AND id IS NOT NULL)
GROUP BY id
HAVING count(*) > 1;

-- One row per change of a key's attributes. One that became known late does not undo one that holds from a later time.
SELECT *, known AS holds_from
FROM revisions
WHERE known IS NOT NULL
QUALIFY time = max(time) OVER (PARTITION BY entity ORDER BY known);

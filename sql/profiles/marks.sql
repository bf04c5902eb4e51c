-- One row per sampled row of `marked_rows`: a hash of its key and time, and its columns' digits. The first 32 bits are
-- of the key alone, by which a forgotten entity's rows are found.
SELECT (hash(entity) >> 32 << 16) + (hash(time) >> 48) AS row, arg_max(digits, known)
FROM marked_rows
WHERE NOT is_left_out(entity) AND known IS NOT NULL
GROUP BY row
ORDER BY row
LIMIT $most;

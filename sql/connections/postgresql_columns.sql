-- For PostgreSQL. One row per column of a table: its name, its type below any domains and arrays, whether it is an
-- array, and a numeric's precision and scale.
WITH RECURSIVE types (place, name, type, modifier, is_array) AS (
    SELECT attnum, attname::text, atttypid, atttypmod, false
    FROM pg_attribute
    WHERE attrelid = {table}::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT
        place, name, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
        is_array OR typtype <> 'd'
    FROM types JOIN pg_type ON pg_type.oid = type
    WHERE typtype = 'd' OR typcategory = 'A'
)

SELECT
    name, CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE 'text' END, is_array,
    CASE WHEN modifier >= 4 THEN (modifier - 4) >> 16 END, CASE WHEN modifier >= 4 THEN (modifier - 4) & 65535 END
FROM types JOIN pg_type ON pg_type.oid = type
WHERE typtype <> 'd' AND typcategory <> 'A'
ORDER BY place

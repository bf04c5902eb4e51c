-- For PostgreSQL. One row per table or view that this transaction has locked, and that was created, emptied, rewritten
-- or renamed after its snapshot. pg_class shows the snapshot, and the two functions show the present.
WITH locked AS (
    SELECT DISTINCT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'
)

SELECT present.identity
FROM locked
CROSS JOIN pg_identify_object('pg_class'::regclass, relation, 0) AS present
LEFT JOIN pg_class ON pg_class.oid = relation
LEFT JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE present.type NOT LIKE '%index' AND (
    quote_ident(nspname) || '.' || quote_ident(relname) IS DISTINCT FROM present.identity
    OR nullif(relfilenode, 0) <> pg_relation_filenode(relation)
)

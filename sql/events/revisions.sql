-- One row per distinct revision of an event that could be read, as a snapshot at $as_of would have it.
-- `is_query` marks the revision that an event's query takes its own fields from.
-- At midnight the coming day's rows are there, pending; later days are not.
WITH snapshot AS NOT MATERIALIZED (
    SELECT * REPLACE (if(hidden, NULL, known) AS known), known AS reported
    FROM (SELECT *, coalesce(known >= midnight($as_of::DATE), false) AS hidden FROM typed)
    WHERE entity IS NOT NULL AND time IS NOT NULL AND ($as_of IS NULL OR time < midnight($as_of::DATE + 1))
),

-- Only these need the sorts below. Without ids, equal rows are separate events.
repeated AS (
    SELECT id FROM needed_rows WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1
),

without_copies AS (
    SELECT * FROM snapshot SEMI JOIN repeated USING (id)
    QUALIFY row_number() OVER (PARTITION BY id, reported, content, cells, weight, given_split ORDER BY keys, rank_group) = 1
),

ordered AS (
    SELECT *, true AS is_current, NULL::TIMESTAMPTZ AS replaced, true AS is_query FROM snapshot ANTI JOIN repeated USING (id)
    UNION ALL
    SELECT
        *, row_number() OVER newest_first = 1, lag(known) OVER newest_first,
        if($first_revision, row_number() OVER oldest_first, row_number() OVER newest_first) = 1
    FROM without_copies
    WINDOW newest_first AS (PARTITION BY id ORDER BY known DESC NULLS LAST, reported NULLS FIRST, content),
        oldest_first AS (PARTITION BY id ORDER BY reported NULLS FIRST, content)
)

SELECT * EXCLUDE (hidden) REPLACE (if(hidden, NULL, label) AS label, if(hidden, reported, NULL) AS reported) FROM ordered;

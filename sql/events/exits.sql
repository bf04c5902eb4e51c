-- One row per moment at which a key's row ends and no other holds, with the cells of the row that ended.
-- A row that follows without a pause, and is only entered late, makes no exit.
WITH steps AS (
    SELECT entity, holds_from, revision, lag(revision) OVER (PARTITION BY entity ORDER BY holds_from) AS ending FROM timeline
),
ends AS (
    FROM steps
    WHERE revision IS NULL AND ending IS NOT NULL AND NOT EXISTS (
        FROM spans
        WHERE spans.entity = steps.entity AND NOT cells.deleted AND time <= holds_from AND known > holds_from
            AND coalesce(ended > known, true))
)
SELECT revisions.* EXCLUDE (cells) REPLACE (holds_from AS time, holds_from AS known, NULL::TIMESTAMPTZ AS replaced)
FROM ends JOIN revisions ON ending = revisions.revision;

-- One row per key and moment at which one of its rows begins or ends, with the row that holds from then: the one with
-- the latest start. If none does, or that one is a deletion, its cells are null.
CREATE TABLE timeline AS
WITH live AS MATERIALIZED (
    SELECT entity, time, known, ended, if(cells.deleted, NULL, revision) AS revision
    FROM spans
    WHERE known < coalesce(ended, 'infinity')
),

moments AS (
    SELECT entity, known AS holds_from FROM live
    UNION
    SELECT entity, ended FROM live WHERE ended < TIMESTAMPTZ '2200-01-01'
),

latest AS (
    FROM live QUALIFY time = max(time) OVER (PARTITION BY entity ORDER BY known)
),

-- Only a row that outlasts a later one can hold again. Such rows are few, so pairing them with moments is cheap.
outlasting AS (
    FROM live
    QUALIFY coalesce(ended, 'infinity') > min(ended) OVER (
        PARTITION BY entity ORDER BY time, known ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
),

begun AS (
    SELECT moments.*, revision, coalesce(ended <= holds_from, false) AS is_over
    FROM moments ASOF JOIN latest ON moments.entity = latest.entity AND holds_from >= known
),

chosen AS (
    SELECT entity, holds_from, revision FROM begun WHERE NOT is_over
    UNION ALL
    SELECT begun.entity, holds_from, arg_max_null(earlier.revision, (time, known))
    FROM begun LEFT JOIN outlasting AS earlier
        ON begun.entity = earlier.entity AND known <= holds_from AND holds_from < coalesce(ended, 'infinity')
    WHERE is_over
    GROUP BY ALL
)

SELECT chosen.entity, holds_from, revisions.* EXCLUDE (entity) FROM chosen LEFT JOIN revisions USING (revision);

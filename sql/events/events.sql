-- One row per event: its latest known revision, or else its pending one, which has no label.
CREATE VIEW events AS
SELECT
    * EXCLUDE (is_current, is_query, replaced, reported)
    REPLACE (CASE WHEN known IS NOT NULL THEN label END AS label)
FROM revisions
WHERE is_current;

-- One row per event as its query has it: as it first arrived, since that is what live scoring sees, and with the label
-- of its latest revision. `seen` is when any revision of it was first known.
CREATE VIEW query_events AS
WITH latest AS (
    SELECT
        id, min(known) AS seen,
        any_value({'label': if(known IS NULL, NULL, label), 'known': known, 'weight': weight, 'given_split': given_split})
            FILTER (is_current) AS outcome
    FROM revisions
    WHERE id IS NOT NULL AND NOT (is_current AND is_query)
    GROUP BY id
)

SELECT
    * EXCLUDE (is_current, is_query, replaced, reported) REPLACE (if(known IS NULL, NULL, label) AS label),
    NULL::TIMESTAMPTZ AS seen
FROM revisions
WHERE is_query AND is_current
UNION ALL
SELECT
    first.* EXCLUDE (is_current, is_query, replaced, reported) REPLACE (
        outcome.label AS label, outcome.known AS known, outcome.weight AS weight, outcome.given_split AS given_split),
    seen
FROM revisions AS first JOIN latest USING (id)
WHERE is_query AND NOT is_current;

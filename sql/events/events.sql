-- One row per event: its latest known revision, or else its pending one, which has no label.
CREATE VIEW revisions AS
SELECT *, rowid AS revision FROM unnumbered_revisions;

CREATE VIEW events AS
SELECT
    * EXCLUDE (is_current, replaced, reported) REPLACE (CASE WHEN known IS NOT NULL THEN label END AS label)
FROM revisions
WHERE is_current;

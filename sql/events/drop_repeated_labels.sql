-- One row: how many rows were removed, since another has their entity and cutoff. One with a label stays.
DELETE FROM unnumbered_revisions
WHERE rowid IN (
    SELECT rowid FROM unnumbered_revisions
    QUALIFY row_number() OVER (PARTITION BY entity, time ORDER BY label NULLS LAST, rank_group, keys) > 1
);

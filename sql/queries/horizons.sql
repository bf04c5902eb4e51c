-- One row per query of `sampled` whose label is complete. `known_by` is when the next split begins.
CREATE OR REPLACE TEMP TABLE horizons AS
WITH placed AS (
    SELECT cutoff, label_begins(cutoff) AS begins, label_ends(cutoff) AS ends, split_of(cutoff, $valid_from, $test_from) AS split
    FROM (SELECT DISTINCT cutoff FROM sampled)
)

SELECT DISTINCT
    entity, day, cutoff, begins, ends, split,
    (CASE split WHEN 'train' THEN $valid_from WHEN 'valid' THEN $test_from ELSE 'infinity' END)::TIMESTAMPTZ AS known_by
FROM sampled JOIN placed USING (cutoff)
WHERE split IS NOT NULL;

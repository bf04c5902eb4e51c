-- One row per active entity and day whose label can be used: its horizon lies in `label_span` and in one split, and
-- touches none of the $outages. `known_by` is when the next split begins.
CREATE OR REPLACE TEMP TABLE horizons AS
WITH timed AS (
    SELECT *, cutoff + $horizon::INTERVAL AS ends, ends + $delay::INTERVAL AS settled FROM active
),

placed AS (
    SELECT
        *,
        CASE
            WHEN NOT coalesce(cutoff >= midnight(first) AND settled <= midnight(last), false) THEN NULL
            WHEN list_bool_or(list_transform(
                $outages::DATE[][], lambda days: cutoff < midnight(days[2] + 1) AND ends > midnight(days[1]))) THEN NULL
            WHEN cutoff >= $test_from::TIMESTAMPTZ THEN 'test'
            WHEN cutoff >= $valid_from::TIMESTAMPTZ THEN if(settled <= $test_from::TIMESTAMPTZ, 'valid', NULL)
            WHEN settled <= $valid_from::TIMESTAMPTZ THEN 'train'
        END AS split
    FROM timed, label_span
)

SELECT DISTINCT
    entity, day, cutoff, ends, split,
    (CASE split WHEN 'train' THEN $valid_from WHEN 'valid' THEN $test_from ELSE 'infinity' END)::TIMESTAMPTZ AS known_by
FROM placed
WHERE split IS NOT NULL;

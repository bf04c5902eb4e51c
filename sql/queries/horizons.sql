-- One row per active entity and day whose label can be used: its horizon is over, inside one split, and touches
-- none of the $outages. `known_by` is when the next split begins.
CREATE OR REPLACE TEMP TABLE horizons AS
WITH timed AS (
    SELECT *, cutoff + $horizon::INTERVAL AS ends, ends + $delay::INTERVAL AS settled FROM active
),

placed AS (
    SELECT
        *,
        CASE
            WHEN settled > (SELECT midnight(max(time)) FROM events) THEN NULL
            WHEN list_bool_or(list_transform(
                $outages::DATE[][], lambda days: cutoff < midnight(days[2] + 1) AND ends > midnight(days[1]))) THEN NULL
            WHEN cutoff >= $test_from::TIMESTAMPTZ THEN 'test'
            WHEN cutoff >= $valid_from::TIMESTAMPTZ THEN if(settled <= $test_from::TIMESTAMPTZ, 'valid', NULL)
            WHEN settled <= $valid_from::TIMESTAMPTZ THEN 'train'
        END AS split
    FROM timed
)

SELECT DISTINCT
    entity, day, cutoff, ends, split,
    (CASE split WHEN 'train' THEN $valid_from WHEN 'valid' THEN $test_from ELSE 'infinity' END)::TIMESTAMPTZ AS known_by
FROM placed
WHERE split IS NOT NULL;

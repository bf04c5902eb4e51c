-- One row per active entity and day whose label can be used: its horizon is over, and inside one split.
CREATE OR REPLACE TEMP TABLE horizons AS
WITH timed AS (
    SELECT *, cutoff + $horizon::INTERVAL AS ends, ends + $delay::INTERVAL AS settled FROM active
),

placed AS (
    SELECT
        *,
        CASE
            WHEN settled > (SELECT midnight(max(time)) FROM events) THEN NULL
            WHEN cutoff >= $test_from::TIMESTAMPTZ THEN 'test'
            WHEN cutoff >= $valid_from::TIMESTAMPTZ THEN if(settled <= $test_from::TIMESTAMPTZ, 'valid', NULL)
            WHEN settled <= $valid_from::TIMESTAMPTZ THEN 'train'
        END AS split
    FROM timed
)

SELECT DISTINCT entity, day, cutoff, ends, split FROM placed WHERE split IS NOT NULL;

-- One row per entity and time of an event that has an earlier one in sight. `known_by` is when the next split begins.
-- Where a column gives the split, a basket goes to the latest that one of its lines names.
CREATE OR REPLACE TEMP TABLE basket_queries AS
WITH baskets AS (
    SELECT entity, time, ['train', 'valid', 'test'][max(list_position(['train', 'valid', 'test'], given_split))] AS given
    FROM revisions
    GROUP BY entity, time
),

first_known AS (
    SELECT entity, min(known) AS since FROM revisions GROUP BY entity
)

SELECT
    entity, time::DATE AS day, time AS cutoff, time AS basket_time,
    if($valid_from IS NULL, if(is_complete(time), given, NULL), split_of(time, $valid_from, $test_from)) AS split,
    coalesce(CASE split WHEN 'train' THEN $valid_from WHEN 'valid' THEN $test_from END, 'infinity')::TIMESTAMPTZ AS known_by
FROM baskets JOIN first_known USING (entity)
WHERE since < time;

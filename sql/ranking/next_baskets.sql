-- One row per query of `sampled`, with the time of its next basket, if it has had one since.
CREATE OR REPLACE TEMP TABLE next_baskets AS
WITH baskets AS (
    SELECT DISTINCT entity, time FROM events WHERE field_item IS NOT NULL AND known IS NOT NULL
)

SELECT sampled.*, time AS basket_time, 'test' AS split, 'infinity'::TIMESTAMPTZ AS known_by
FROM sampled ASOF JOIN baskets ON sampled.entity = baskets.entity AND cutoff <= time;

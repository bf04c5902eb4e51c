-- One row per active entity and day, with the time of its next basket, if it has had one since.
CREATE OR REPLACE TEMP TABLE horizons AS
WITH baskets AS (
    SELECT DISTINCT entity, time FROM events WHERE field_item IS NOT NULL AND known IS NOT NULL
)

SELECT active.*, time AS basket_time, 'test' AS split, 'infinity'::TIMESTAMPTZ AS known_by
FROM active ASOF JOIN baskets ON active.entity = baskets.entity AND cutoff <= time;

-- One row per item of a known event, numbered by when it became known, so that later items renumber no earlier one.
-- It competes at cutoffs after `offered`.
CREATE OR REPLACE TABLE items AS
SELECT row_number() OVER (ORDER BY min(known), name) - 1 AS item, name, arg_min(key, (known, key)) AS key, min(known) AS offered
FROM item_rows
WHERE name IS NOT NULL AND known IS NOT NULL
GROUP BY name;

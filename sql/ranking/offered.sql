-- One row per item of the log or of `candidates`. Only the candidates compete, whether or not anyone has had them.
CREATE OR REPLACE TABLE items AS
WITH listed AS (
    SELECT DISTINCT name FROM candidates WHERE name IS NOT NULL
)

SELECT
    row_number() OVER (ORDER BY items.item NULLS LAST, name) - 1 AS item,
    name,
    coalesce(items.key, try(cast_to_type(name, items.key))) AS key,
    if(listed.name IS NULL, 'infinity', '-infinity')::TIMESTAMPTZ AS offered,
    items.item IS NOT NULL AS in_log
FROM items FULL JOIN listed USING (name);

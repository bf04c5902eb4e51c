-- One row: how many entities usually ask for one key of `keyed` on one day. In a plain table each query counts as one.
WITH by_day AS (
    SELECT count(DISTINCT if(entity = '', query::VARCHAR, entity)) AS entities FROM keyed WHERE key IS NOT NULL GROUP BY key, day
)

SELECT coalesce(median(entities), 0) FROM by_day;

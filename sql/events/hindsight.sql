-- One row: how many of `judged_rows` have ended or else still hold, whichever is fewer; how many the best guess from
-- `value` gets wrong; and the share of the holding rows that are their key's first. Of a column with many values, only
-- whether it is null counts.
WITH marked AS (
    SELECT
        value,
        coalesce(ended <= greatest(now(), max(time) OVER ()), false) OR time < max(time) OVER own AS has_ended,
        time = min(time) OVER own AS is_first
    FROM judged_rows
    WINDOW own AS (PARTITION BY entity)
),

by_value AS (
    SELECT value::VARCHAR AS cell, count_if(has_ended) AS ended, count_if(NOT has_ended) AS holding,
        count_if(is_first AND NOT has_ended) AS unchanged
    FROM marked
    GROUP BY cell
),

by_group AS (
    SELECT sum(ended) AS ended, sum(holding) AS holding, sum(unchanged) AS unchanged
    FROM by_value, (SELECT count(*) AS "values" FROM by_value)
    GROUP BY if("values" <= 20, cell, (cell IS NULL)::VARCHAR)
)

SELECT least(sum(ended), sum(holding)), sum(least(ended, holding)), sum(unchanged) / sum(holding) FROM by_group;

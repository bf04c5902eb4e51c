-- One row: what the cells of one column look like. `distinct_cells` has each distinct `cell` as text, its `rows` and `time`.
WITH cells AS (
    SELECT *, as_written_number(cell) AS number,
        trim(regexp_replace(cell, '[\p{Sc}%()]|\b(USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|R|US|kr)\b', '', 'g')) AS without_unit
    FROM distinct_cells
    WHERE NOT is_blank(cell)
)

SELECT
    coalesce(sum(rows), 0)::BIGINT AS filled,
    count(*) AS "values",
    coalesce(sum(rows) FILTER (number IS NOT NULL) / sum(rows), 0) AS numbers,
    min(cell) FILTER (number IS NULL) AS word,
    coalesce(bool_and(number = round(number)), true) AS whole,
    coalesce(bool_or(regexp_matches(cell, '^(0\d+|\d{16,})$')), false) AS codes,
    count(as_flag(cell)) = count(*) AND count(DISTINCT flag_number(cell)) = 2
        AND count(DISTINCT as_flag(cell)) = 2 AS binary,
    coalesce(sum(rows) FILTER (time IS NOT NULL) / sum(rows), 0) AS times,
    coalesce(bool_and(regexp_matches(cell, '\d+[-/. ]\w+[-/. ]\d\d|\w+ \d+, \d{4}')), false) AS dated,
    coalesce(bool_or(date_order(cell) = 'day'), false) AS day_first,
    coalesce(bool_and(cell LIKE '[%]' OR cell LIKE '{%}' AND NOT contains(cell, ':')) OR sum(rows) FILTER (contains(cell, '|')) > 0.1 * sum(rows), false) AS lists,
    coalesce(sum(rows) FILTER (number IS NOT NULL OR as_written_number(without_unit) IS NOT NULL) / sum(rows), 0) AS amounts,
    coalesce(bool_and(number BETWEEN 7000 AND 60000 OR number BETWEEN 2415000 AND 2500000), false) AS day_counts,
    coalesce(bool_or(time > now() + INTERVAL 10 YEARS), false) AS far_future,
    coalesce(avg(regexp_matches(cell, '\pL\S*\s+\S+\s+\S*\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}')::INTEGER)
        > 0.5 AND NOT bool_and(cell LIKE '[%]' OR cell LIKE '{%}'), false) AS prose
FROM cells;

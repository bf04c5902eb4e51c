-- One row per sign that `our_values` have lost digits: how many show it, and an example. A spreadsheet keeps 15 digits,
-- and a floating-point number about 16. Either all long numbers are rounded, or some stand beside their originals.
WITH long_numbers AS (
    SELECT
        value, value::HUGEINT AS number,
        rtrim(value[16:], '0') = '' OR (number > 2 ** 54 AND number::DOUBLE::HUGEINT = number)
            OR (length(value) > 17 AND rtrim(value[18:], '0') = '') AS is_round
    FROM our_values
    WHERE strlen(value) BETWEEN 16 AND 36 AND regexp_full_match(value, '[1-9]\d+')
),

neighbours AS (
    SELECT count(*) AS members, count_if(is_round) AS round, min(value) FILTER (is_round) AS example
    FROM long_numbers
    GROUP BY length(value), value[:15]
    HAVING count(*) > 1
)

SELECT count(*), min(value) FROM our_values
WHERE contains(value, '+') AND regexp_full_match(value, '-?\d([.,]\d+)?[eE]\+\d\d') HAVING count(*) > 0
UNION ALL
SELECT count(*), min(value) FROM long_numbers HAVING count(*) >= 20 AND bool_and(is_round)
UNION ALL
SELECT count(*) FILTER (members = 2 AND round = 1) AS pairs, min(example) FROM neighbours
HAVING pairs >= 10 AND pairs > 0.7 * count(*);

-- One row: how many of `our_values` are in `their_values` only in another spelling, and a few such pairs.
-- Within one column, a value that has a second spelling counts.
WITH spelled AS (
    SELECT value, is_ours, CASE
        WHEN prefix(value, '0') AND regexp_full_match(value, '\d+') THEN regexp_replace(value, '^0+(\d)', '\1')
        WHEN strlen(value) >= 36 AND regexp_full_match(value, '\{?[[:xdigit:]]{8}(-[[:xdigit:]]{4}){4}[[:xdigit:]]{8}\}?')
        THEN regexp_replace(lower(value), '[{}-]', '', 'g')
        ELSE lower(value) END AS plain
    FROM (SELECT value, true AS is_ours FROM our_values UNION ALL SELECT value, false FROM their_values WHERE NOT $is_one_column)
),

doubled AS MATERIALIZED (
    FROM spelled SEMI JOIN (SELECT plain FROM spelled GROUP BY plain HAVING min(value) < max(value)) USING (plain)
),

pairs AS (
    SELECT ours.value AS one, min(theirs.value) AS other
    FROM doubled AS ours JOIN doubled AS theirs USING (plain)
    WHERE ours.is_ours AND if($is_one_column, ours.value < theirs.value, NOT theirs.is_ours)
    GROUP BY one
    HAVING NOT bool_or(ours.value = theirs.value)
)

SELECT count(*), min([one, other], 2) FROM pairs;

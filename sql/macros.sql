-- No rows: the rules by which a cell becomes a value. Each gives NULL for a cell that it cannot read.

-- Entities, ids and categories. Stray spaces go, accents are composed, and a whole number loses a trailing .0.
CREATE OR REPLACE MACRO canonical_text(cell) AS
    CASE WHEN strlen(cell) = length(cell) AND cell > '!' AND NOT (suffix(cell, ' ') OR suffix(cell, '.0') OR suffix(cell, ',0'))
         THEN cell
         WHEN trim(cell) <> '' THEN regexp_replace(nfc_normalize(trim(replace(cell, chr(160), ' '))), '^(-?\d+)[.,]0$', '\1') END;

CREATE OR REPLACE MACRO canonical(cell) AS canonical_text(cell::VARCHAR);

-- A feature's category is also the same whichever program printed a boolean or a fraction.
CREATE OR REPLACE MACRO as_category(cell) AS
    CASE WHEN cell IN ('True', 'TRUE', 'False', 'FALSE') THEN lower(cell)
         WHEN contains(cell, ',') THEN regexp_replace(canonical(cell), '^(-?\d+),(\d+)$', '\1.\2')
         ELSE canonical(cell) END;

-- Past 2 ** bits, a floating-point number has lost digits.
CREATE OR REPLACE MACRO canonical_float(cell, bits) AS CASE WHEN abs(cell) < 2 ** bits THEN canonical(cell) END;

-- A DECIMAL prints as many zeros as its type has places.
CREATE OR REPLACE MACRO canonical_decimal(cell) AS regexp_replace(cell::VARCHAR, '(\.\d*[1-9])0+$|\.0+$', '\1');

-- How exports spell "no value" in a column of numbers, times or yes-or-no labels. Never applied to categories.
CREATE OR REPLACE MACRO is_blank(cell) AS
    cell IS NULL OR lower(trim(cell::VARCHAR)) IN ('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null', 'none', '\n');

CREATE OR REPLACE MACRO unread(cell, value) AS CASE WHEN value IS NULL AND NOT is_blank(cell) THEN cell::VARCHAR END;

CREATE OR REPLACE MACRO as_number(cell) AS nullif(try_cast(cell AS DOUBLE), 'nan'::DOUBLE);

CREATE OR REPLACE MACRO finite(x) AS CASE WHEN isfinite(x) THEN x END;

CREATE OR REPLACE MACRO flag_number(cell) AS
    CASE WHEN lower(trim(cell::VARCHAR)) IN ('1', 'true', 't', 'yes', 'y') THEN 1
         WHEN lower(trim(cell::VARCHAR)) IN ('0', 'false', 'f', 'no', 'n') THEN 0
         ELSE try_cast(replace(cell::VARCHAR, ',', '.') AS DOUBLE) END;

CREATE OR REPLACE MACRO as_flag(cell) AS
    CASE flag_number(cell) WHEN 1 THEN 'true' WHEN 0 THEN 'false' WHEN -1 THEN 'false' END;

-- The session's zone is the job's, so this is the local midnight that starts the day.
CREATE OR REPLACE MACRO midnight(instant) AS instant::DATE::TIMESTAMPTZ;

CREATE OR REPLACE MACRO day_end(instant) AS midnight(instant::DATE + 1) - INTERVAL 1 MICROSECOND;

CREATE OR REPLACE MACRO as_weight(x) AS CASE WHEN isfinite(x) AND x >= 0 THEN x END;

CREATE OR REPLACE MACRO as_split(cell) AS
    CASE WHEN lower(trim(cell::VARCHAR)) IN ('train', 'valid', 'test') THEN lower(trim(cell::VARCHAR)) END;

CREATE OR REPLACE MACRO random_split(name, valid_share, test_share) AS
    ['test', 'valid', 'train'][list_position(
        list_transform([test_share, test_share + valid_share, 2], lambda share: md5_number_lower(name) / 2 ** 64 < share),
        true)];

-- Multi-valued cells are sets. Text is a list as JSON, Python, NumPy, Spark or PostgreSQL prints it, or else items
-- between separators. NumPy leaves out the commas, and prints a single item as np.str_('a').
CREATE OR REPLACE MACRO printed_items(inside) AS
    CASE WHEN regexp_full_match(inside, '[-+.\de\s]*') THEN regexp_extract_all(inside, '(\S+?)\.?(?:\s|$)', 1)
         ELSE regexp_extract_all(inside, '''(?:[^''\\]|\\.)*''|"(?:[^"\\]|\\.)*"|[^,\s][^,]*') END;

CREATE OR REPLACE MACRO unquoted(item) AS
    CASE WHEN item[1] IN ('''', '"') AND item[-1] = item[1] THEN regexp_replace(item[2:-2], '\\([\\''"])', '\1', 'g')
         WHEN trim(item) NOT IN ('NULL', 'null', 'None', 'nan') THEN item END;

CREATE OR REPLACE MACRO bracketed_list(cell) AS
    CASE WHEN cell::VARCHAR IN ('set()', '()') THEN []
         WHEN regexp_matches(cell::VARCHAR, '(?s)^\s*(\[.*\]|\{.*\}|\([''"].*\))\s*$') THEN coalesce(
            try_cast(try_cast(cell::VARCHAR AS JSON) AS VARCHAR[]),
            list_transform(
                printed_items(regexp_replace(trim(cell::VARCHAR)[2:-2], 'np\.\w+\((''[^'']*''|"[^"]*"|[^)]*)\)', '\1', 'g')),
                lambda item: unquoted(item))) END;

-- NumPy's array([1, 2], dtype=int32) and Scala's WrappedArray(1, 2) name their type.
CREATE OR REPLACE MACRO printed_list(cell) AS bracketed_list(regexp_replace(cell::VARCHAR,
    '(?s)^\s*(?:array\(\[(.*)\](?:,\s*dtype=[^,]*)?|(?:WrappedArray|ArraySeq|ArrayBuffer)\((.*))\)\s*$', '[\1\2]'));

CREATE OR REPLACE MACRO split_items(cell) AS regexp_split_to_array(cell::VARCHAR, '[|,;]');

CREATE OR REPLACE MACRO as_items(items) AS
    coalesce(list_sort(list_distinct(list_transform(items, lambda item: canonical(trim(item))))), []);

-- A stable place for a category that the vocabulary has no room for.
CREATE OR REPLACE MACRO bucket(category, buckets) AS (md5_number_lower(category) % buckets)::BIGINT;

-- Whether an entity is among this share of all. It depends on nothing else, and a larger share holds a smaller one.
CREATE OR REPLACE MACRO is_held_out(entity, share) AS bucket('holdout' || entity, 1000000) < share * 1000000;

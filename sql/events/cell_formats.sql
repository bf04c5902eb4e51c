-- No rows: numbers and times as people write them. A cell's sign is the format that it proves, such as 'comma' for 12,5.
-- A cell that could be read in two ways has a sign that begins with '?', and is accepted only if others settle it.

CREATE OR REPLACE MACRO plain_minus(cell) AS replace(cell, chr(8722), '-');

-- Thousands stand in groups of three, parted by the other mark, an apostrophe or a space.
CREATE OR REPLACE MACRO grouped_with_point(cell) AS try_cast(regexp_replace(
    regexp_extract(cell, '^ *[-+]?[1-9]\d?\d?([,'' \xA0\x{202F}]\d\d\d)+(\.\d*)? *$'),
    '[^-\d.]', '', 'g') AS DOUBLE);

CREATE OR REPLACE MACRO written_with_comma(cell) AS try_cast(replace(regexp_replace(
    regexp_extract(cell, '^ *[-+]?([1-9]\d?\d?([.'' \xA0\x{202F}]\d\d\d)+|\d*)(,\d*)?([eE][-+]?\d+)? *$'),
    '[^-\deE,]', '', 'g'), ',', '.') AS DOUBLE);

CREATE OR REPLACE MACRO as_point_number(cell) AS
    coalesce(as_number(cell), as_number(plain_minus(cell)), grouped_with_point(plain_minus(cell)));

CREATE OR REPLACE MACRO as_comma_number(cell) AS
    coalesce(CASE WHEN NOT contains(cell, '.') THEN as_number(cell) END, written_with_comma(plain_minus(cell)));

-- A lone mark is always the decimal mark, so no other cell can change this one's value.
CREATE OR REPLACE MACRO as_written_number(cell) AS
    coalesce(
        as_number(cell), as_number(plain_minus(cell)),
        written_with_comma(plain_minus(cell)), grouped_with_point(plain_minus(cell)));

CREATE OR REPLACE MACRO number_sign(cell) AS
    CASE WHEN contains(cell, ',') THEN
            CASE WHEN regexp_matches(cell, ',.*[,.]') THEN 'point'
                 WHEN regexp_matches(cell, '^ *[-+\x{2212}]?[1-9]\d?\d?,\d\d\d *$') THEN '?comma' ELSE 'comma' END
         WHEN NOT contains(cell, '.') THEN NULL
         WHEN cell LIKE '%.%.%' THEN 'comma'
         WHEN regexp_matches(cell, '^ *[-+\x{2212}]?[1-9]\d?\d?\.\d\d\d *$') THEN '?point' ELSE 'point' END;

-- The year must be there in full: a plain cast reads 01/02/24 as a day in the year 1.
CREATE OR REPLACE MACRO year_comes_first(cell) AS regexp_matches(cell, '^\s*\d{4}[-/.]\d\d?[-/.]');

-- The abbreviation that ends a time, such as CEST. `zone_offsets` maps those that can be read to their offsets.
CREATE OR REPLACE MACRO zone_abbreviation(cell) AS regexp_extract(cell, '(?:\d|[AaPp][Mm] ) *([Zz]|[A-Za-z]{3,5})$', 1);

CREATE OR REPLACE MACRO names_utc(cell) AS contains(cell, 'UTC') OR contains(cell, 'GMT');

-- UTC+5:30 as +05:30.
CREATE OR REPLACE MACRO without_utc_prefix(cell) AS
    regexp_replace(regexp_replace(cell, '([\dMm]) *(?:UTC|GMT) ?([-+][\d:]+)$', '\1\2'), '([-+])(\d(:?\d\d)?)$', '\10\2');

-- A time with its zone as an offset or a full name. DuckDB would read BST as the time of Bangladesh.
CREATE OR REPLACE MACRO with_offset(cell) AS
    CASE WHEN suffix(cell, ']') THEN regexp_replace(cell, '([Z\d])\[[\w/+-]+\]$', '\1')
         WHEN cell[-1] < 'A' AND names_utc(cell) AND NOT contains(cell, '/GMT') THEN without_utc_prefix(cell)
         WHEN cell[-1] < 'A' OR zone_abbreviation(cell) = '' THEN cell
         ELSE rtrim(cell[:-1 - length(zone_abbreviation(cell))]) || getvariable('zone_offsets')[upper(zone_abbreviation(cell))] END;

CREATE OR REPLACE MACRO spaced_offset(cell) AS regexp_replace(cell, ' ?([-+]\d\d(:?\d\d)?)$', ' \1');

CREATE OR REPLACE MACRO as_zoned_year_first(cell) AS
    coalesce(
        try_cast(cell AS TIMESTAMPTZ),
        try_cast(regexp_replace(regexp_replace(cell, '^(\d+)\.(\d+)\.', '\1-\2-'), ' ([-+]\d\d(:?\d\d)?)$', '\1') AS TIMESTAMPTZ),
        try_strptime(replace(cell, '/', '-'), ['%Y-%m-%d %I:%M %p', '%Y-%m-%d %I:%M:%S %p'])::TIMESTAMPTZ,
        try_strptime(spaced_offset(replace(cell, '/', '-')), ['%Y-%m-%d %I:%M %p %z', '%Y-%m-%d %I:%M:%S %p %z']));

CREATE OR REPLACE MACRO date_part_number(cell, place) AS
    try_cast(regexp_extract(cell, '^\s*(\d\d?)[-/.](\d\d?)[-/.]\d{4}(,? |$)', place) AS INTEGER);

CREATE OR REPLACE MACRO date_order(cell) AS
    CASE WHEN date_part_number(cell, 1) > 12 THEN 'day'
         WHEN date_part_number(cell, 2) > 12 THEN 'month'
         WHEN date_part_number(cell, 1) <> date_part_number(cell, 2) THEN '?order' END;

CREATE OR REPLACE MACRO year_to_front(cell) AS
    regexp_replace(trim(cell), '^(\d+)\D(\d+)\D(\d+),?', if(
        date_part_number(cell, 1) > 12 OR (getvariable('day_first') AND date_part_number(cell, 2) <= 12),
        '\3-\2-\1', '\3-\1-\2'));

-- 25 Dec 2010, 25-Dec-2010 or December 25, 2010, and then any time of day.
CREATE OR REPLACE MACRO named_date(cell) AS regexp_extract(cell, '^\s*(\d\d?[- ]\pL+[- ]|\pL+ \d\d?,? )\d{4}\b,?');

CREATE OR REPLACE MACRO named_date_to_front(cell) AS
    try_strptime(regexp_replace(named_date(cell), '[-,]', ' ', 'g'), ['%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y'])::DATE
    || cell[length(named_date(cell)) + 1:];

CREATE OR REPLACE MACRO as_epoch_time(cell, per_second) AS try(to_timestamp(try_cast(cell AS DOUBLE) / per_second));

-- From 1980 to 2099, the size of an epoch time gives its unit.
CREATE OR REPLACE MACRO epoch_unit(x) AS
    CASE WHEN x BETWEEN 3.16e8 AND 4.1e9 THEN 1 WHEN x BETWEEN 3.16e11 AND 4.1e12 THEN 1e3
         WHEN x BETWEEN 3.16e14 AND 4.1e15 THEN 1e6 WHEN x BETWEEN 3.16e17 AND 4.1e18 THEN 1e9 END;

CREATE OR REPLACE MACRO as_digits_time(cell) AS
    coalesce(
        as_epoch_time(cell, epoch_unit(try_cast(cell AS DOUBLE))),
        CASE WHEN regexp_matches(cell::VARCHAR, '^(19|20)\d{6}(T?\d{6})?([.,]0)?$')
             THEN try_strptime(regexp_replace(cell::VARCHAR, 'T|[.,]0$', '', 'g'), ['%Y%m%d', '%Y%m%d%H%M%S'])::TIMESTAMPTZ END);

-- 2024030112 is a second in 2034, and also noon on a day in 2024.
CREATE OR REPLACE MACRO epoch_sign(cell) AS
    CASE WHEN try_cast(cell AS DOUBLE) BETWEEN 1.9e9 AND 4.1e9
              AND regexp_matches(cell::VARCHAR, '^\d\d(\d\d)?(0[1-9]|1[0-2])[0-3]\d[0-2]\d(\d\d)?(\.0)?$') THEN '?epoch'
         WHEN epoch_unit(try_cast(cell AS DOUBLE)) IS NOT NULL THEN 'epoch' END;

CREATE OR REPLACE MACRO with_year_first(cell) AS
    CASE WHEN year_comes_first(cell) THEN cell
         WHEN date_part_number(cell, 1) IS NOT NULL THEN year_to_front(cell)
         WHEN named_date(cell) <> '' THEN named_date_to_front(cell) END;

-- The first branch takes the usual times, which end in a digit or in a digit and Z, without any search. The lambdas name
-- each step's result: a macro repeats its argument wherever it is used, and nested ones take long to plan.
CREATE OR REPLACE MACRO as_written_time(cell) AS
    coalesce(
        CASE WHEN year_comes_first(cell)
                  AND (cell[-1] BETWEEN '0' AND '9' AND NOT names_utc(cell) OR suffix(cell, 'Z') AND cell[-2] <= '9')
             THEN try_cast(cell AS TIMESTAMPTZ) END,
        as_digits_time(cell),
        [trim(with_year_first(cell))].apply(lambda dated: with_offset(dated)).apply(lambda zoned: as_zoned_year_first(zoned))[1]);

CREATE OR REPLACE MACRO time_sign(cell) AS
    CASE WHEN NOT year_comes_first(cell::VARCHAR) THEN coalesce(epoch_sign(cell), date_order(cell::VARCHAR)) END;

-- What is kept of a checked cell: its sign, and the cell itself if it may be needed as an example.
CREATE OR REPLACE MACRO note(cell, value, sign) AS
    CASE WHEN value IS NULL THEN CASE WHEN NOT is_blank(cell) THEN 'unread:' || cell::VARCHAR END
         WHEN prefix(sign, '?') THEN sign || ':' || cell::VARCHAR
         ELSE sign END;

-- Whether a text is a date alone, a local time, or a time that states its zone, as an epoch time does.
CREATE OR REPLACE MACRO written_form(cell) AS
    CASE WHEN contains(cell, ':')
         THEN if(regexp_matches(cell, '[ T]\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])? *$'), 'local', 'zoned')
         WHEN regexp_matches(cell, '\d{9}|T\d|\d[eE]\+?\d') THEN 'zoned'
         WHEN NOT is_blank(cell) THEN 'date' END;

CREATE OR REPLACE MACRO is_utc_midnight(instant, form) AS form = 'zoned' AND epoch_us(instant) % 86400000000 = 0;

CREATE OR REPLACE MACRO utc_day(instant) AS midnight(timezone('UTC', instant));

-- A count of days, with a fraction for the time of day.
CREATE OR REPLACE MACRO after_days(start, cell) AS
    try(start::TIMESTAMP + to_seconds(round(86400 * as_written_number(cell::VARCHAR))::BIGINT));

-- As change-data capture marks a row that removes its key: true, the operation 'd', or the time of the deletion.
CREATE OR REPLACE MACRO is_deletion(cell) AS coalesce(
    flag_number(cell) = 1 OR regexp_matches(cell::VARCHAR, '^(?i)(d|delete|deleted|\d{4}-\d\d-\d\d.*)$'), false);

-- No rows: the macros that say when the label of a query at `cutoff` is complete, and which split it then belongs to.
CREATE OR REPLACE MACRO labels_from() AS midnight($first::DATE);

CREATE OR REPLACE MACRO labels_until() AS midnight($until::DATE);

CREATE OR REPLACE MACRO label_wait() AS $lead::INTERVAL + $horizon::INTERVAL + $delay::INTERVAL;

CREATE OR REPLACE MACRO label_gaps() AS $gaps::DATE[][];

-- Calendar arithmetic is slow, so an empty span is left out.
CREATE OR REPLACE MACRO later_by(instant, span) AS if(span = INTERVAL 0 DAYS, instant, instant + span);

CREATE OR REPLACE MACRO label_begins(cutoff) AS later_by(cutoff, $lead::INTERVAL);
CREATE OR REPLACE MACRO label_ends(cutoff) AS later_by(cutoff, $lead::INTERVAL + $horizon::INTERVAL);

CREATE OR REPLACE MACRO label_settles(cutoff) AS later_by(label_ends(cutoff), $delay::INTERVAL);

CREATE OR REPLACE MACRO has_gap(since, until) AS len(label_gaps()) > 0 AND list_bool_or(list_transform(
    label_gaps(), lambda gap: since < midnight(gap[2] + 1) AND until > midnight(gap[1])));
CREATE OR REPLACE MACRO touches_gap(cutoff) AS has_gap(cutoff, label_ends(cutoff));

-- Whether a day counts towards the length of a split. The log may have no queries on one that the job lists as quiet.
CREATE OR REPLACE MACRO has_labels(day) AS NOT touches_gap(midnight(day))
    AND len(list_filter($empty::DATE[][], lambda days: day BETWEEN days[1] AND days[2])) = 0;

CREATE OR REPLACE MACRO is_complete(cutoff) AS
    cutoff >= labels_from() AND label_settles(cutoff) <= labels_until() AND NOT touches_gap(cutoff);

-- A train or valid label must have been complete when the next split began. Only a refit learns from the others.
CREATE OR REPLACE MACRO split_of(cutoff, valid_from, test_from) AS
    CASE
        WHEN NOT is_complete(cutoff) THEN NULL
        WHEN cutoff >= test_from::TIMESTAMPTZ THEN 'test'
        WHEN cutoff >= valid_from::TIMESTAMPTZ THEN if(label_settles(cutoff) <= test_from::TIMESTAMPTZ, 'valid', 'refit')
        WHEN label_settles(cutoff) <= valid_from::TIMESTAMPTZ THEN 'train'
        ELSE 'refit'
    END;

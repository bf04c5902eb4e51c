-- One row per history and event revision that one of its queries can see, numbered in history order.
CREATE OR REPLACE TABLE history_events AS
WITH visible_until AS NOT MATERIALIZED (
    -- A revision is out of sight once it is replaced, or once a whole window of lasting events has followed it.
    SELECT
        entity, revision, known, time, COLUMNS('^(label$|field_)'), sole, row_number() OVER log AS place,
        least(replaced, lead(if(replaced IS NULL, known, NULL), $window IGNORE NULLS) OVER log, 'infinity') AS until
    FROM revisions JOIN (SELECT DISTINCT entity, sole FROM histories) USING (entity)
    WHERE $has_history AND known IS NOT NULL
    WINDOW log AS (PARTITION BY sole, entity ORDER BY known, time, length(id), id, content)
),

spanned AS (
    -- Most entities have one history, which a plain join finds.
    SELECT log.*, history
    FROM (FROM visible_until WHERE sole) AS log
    JOIN histories ON log.entity = histories.entity AND known < last_cutoff AND until >= first_cutoff
    UNION ALL
    SELECT log.*, unnest(range(earliest.history, latest.history + 1))
    FROM (FROM visible_until WHERE NOT sole) AS log
    ASOF JOIN histories AS earliest ON log.entity = earliest.entity AND known < earliest.last_cutoff
    ASOF JOIN histories AS latest ON log.entity = latest.entity AND until >= latest.first_cutoff
)

SELECT
    row_number() OVER in_order - 1 AS event_number, history, revision, known, time, COLUMNS('^(label$|field_)'),
    if(lag(history) OVER in_order = history, epoch(time) - epoch(lag(time) OVER in_order), NULL) AS gap,
    hour(time)::VARCHAR AS hour,
    isodow(time)::VARCHAR AS weekday
FROM spanned
WINDOW in_order AS (ORDER BY history, place);

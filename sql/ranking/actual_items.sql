-- One row per day, entity and item that its list of that day should hold, with how many items competed.
CREATE OR REPLACE TEMP VIEW actual_items AS
WITH days AS (
    SELECT cutoff, count(*) AS choices FROM (SELECT DISTINCT cutoff FROM label_items) JOIN items ON offered < cutoff GROUP BY cutoff
)

SELECT cutoff::DATE AS day, entity, [name] AS name, choices FROM label_items LEFT JOIN days USING (cutoff);

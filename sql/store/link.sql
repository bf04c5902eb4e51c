-- No rows: records `shared_ids`. Every segment between the first and the last of an id counts as reaching its first day.
INSERT INTO cache.repeated SELECT id, corrected FROM shared_ids EXCEPT FROM cache.repeated;

UPDATE cache.segments SET linked = true, earliest = least(earliest, (
    SELECT min(first)::DATE
    FROM (SELECT lowest, highest, min(first) AS first FROM shared_ids GROUP BY ALL)
    WHERE segment BETWEEN lowest AND highest
));

-- One row per entity of `listed` and item that its list of the $day should hold.
SELECT position, array_to_string(name, chr(31)) AS name, choices
FROM actual_items JOIN listed USING (entity)
WHERE day = $day::DATE
ORDER BY position, name;

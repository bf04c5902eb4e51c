-- One row per id that has several rows, with whether several of those are known.
SELECT id, count(known) > 1 AS corrected FROM possible_rows WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1;

-- One row per fault that some row has: how many have it, and an example. An entity spelled as one of $null_words counts.
SELECT fault, count(*), min(named) FROM row_faults WHERE fault IS NOT NULL GROUP BY fault
UNION ALL
SELECT 'null word', count(*), split_part(min(entity), ':', 2) FROM cast_events
WHERE entity IN $null_words
HAVING count(*) > 0;

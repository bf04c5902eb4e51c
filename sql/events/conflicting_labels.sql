-- One row: how many pairs of entity and cutoff have different labels, and one of them.
WITH conflicting AS (
    SELECT entity, time FROM revisions GROUP BY entity, time HAVING min(label) < max(label)
)

SELECT count(*), min(entity), arg_min(time, (entity, time)) FROM conflicting;

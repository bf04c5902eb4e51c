-- One row: how many keys of an attribute table have several rows that hold from the same time, and one of them.
WITH repeated AS (
    SELECT entity, time FROM holding_rows GROUP BY entity, time, reported HAVING count(*) > 1
)

SELECT count(DISTINCT entity), min(entity), arg_min(time, (entity, time)) FROM repeated;

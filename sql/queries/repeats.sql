-- One row: how many queries of `happenings` come after the horizon in which it first happened to their entity, in how many it
-- happens again, and to how many entities it should have by chance.
WITH later AS (
    FROM happenings QUALIFY cutoff >= label_ends(min(cutoff) FILTER (happens) OVER (PARTITION BY entity))
),
by_entity AS (
    SELECT count(*) AS queries, count_if(happens) AS repeats, epoch(max(cutoff)) - epoch(min(cutoff)) AS span FROM later GROUP BY entity
)
SELECT
    coalesce(sum(queries), 0), coalesce(sum(repeats), 0),
    coalesce(sum(least((SELECT avg(happens::INTEGER) FROM happenings) * (1 + span / epoch(label_wait())), 1)), 0)
FROM by_entity;

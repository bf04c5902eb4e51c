-- One row: the size and span of the log, and a fingerprint that ignores the order of rows and files.
-- Rows after $last_day lie ahead of the log, and do not move its end.
SELECT
    count(*) FILTER (is_current) AS events,
    count(*) FILTER (is_current AND known IS NULL) AS pending,
    count(DISTINCT entity) AS entities,
    min(time)::DATE AS first_day,
    coalesce($last_day::DATE, max(time)::DATE) AS last_day,
    coalesce(max(time) FILTER (time < midnight($last_day::DATE + 1)), midnight($last_day::DATE), max(time)) AS newest,
    md5(count(*) || ' ' || coalesce(sum(hash(id, known, content, cells, weight, rank_group, given_split)), 0))
        AS fingerprint
FROM revisions;

-- One row: the size and span of the log, and a fingerprint that ignores the order of rows and files.
SELECT
    count(*) FILTER (is_current) AS events,
    count(*) FILTER (is_current AND known IS NULL) AS pending,
    count(DISTINCT entity) AS entities,
    min(time)::DATE AS first_day,
    max(time)::DATE AS last_day,
    (max(time) FILTER (known IS NOT NULL))::DATE AS last_known_day,
    max(time) AS newest,
    md5(count(*) || ' ' || sum(hash(id, known, content, cells, weight, rank_group, given_split))) AS fingerprint
FROM revisions;

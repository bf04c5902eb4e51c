-- One row: how many candidates there are, how many of them the log has, and one that the type of its column cannot hold.
SELECT count(*), count_if(in_log), min(name) FILTER (NOT in_log AND canonical(key) IS DISTINCT FROM name)
FROM items
WHERE offered = '-infinity';

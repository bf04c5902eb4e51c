-- No rows: the cache's tables beside `checked`. `earliest` is the first day of a segment's events, in any revision.
CREATE TABLE IF NOT EXISTS cache.segments (segment INTEGER, record VARCHAR, earliest DATE, linked BOOLEAN);

-- The ids that have several rows, and whether several of those are known. An id stays after its rows have gone, which
-- costs only time.
CREATE TABLE IF NOT EXISTS cache.repeated (id VARCHAR, corrected BOOLEAN);

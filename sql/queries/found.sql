-- No rows yet: what is found for each row of `block_queries`, in its order, and for each event of a history.
CREATE TEMP TABLE found_queries (query BIGINT, history BIGINT, stop BIGINT, last_revision BIGINT, gap DOUBLE, since_last DOUBLE);

CREATE TEMP TABLE found_events (position BIGINT, event_number BIGINT, history BIGINT, gap DOUBLE);

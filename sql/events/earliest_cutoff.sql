-- One row: the earliest cutoff of any query from the day $first on. It is no later than when its event was first known.
SELECT least(midnight($first::DATE - 1), min(seen)) FROM query_events WHERE time >= midnight($first::DATE - 1);

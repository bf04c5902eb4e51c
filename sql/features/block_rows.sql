-- One row per query in `input_queries`, and per row in `input_rows` that some query of its key can see, with its key's block.
-- A row stays in sight for the variable `longest_span`, in microseconds.
CREATE OR REPLACE TEMP VIEW keyed_queries AS
SELECT block, key_number, input_queries.* EXCLUDE (key) REPLACE (epoch_us(cutoff) AS cutoff)
FROM input_queries JOIN key_blocks ON coalesce(input_queries.key, '') = key_blocks.key;

CREATE OR REPLACE TEMP VIEW keyed_rows AS
SELECT
    block, key_number,
    input_rows.* EXCLUDE (key) REPLACE (epoch_us(known) AS known, coalesce(epoch_us(replaced), last) AS replaced)
FROM input_rows JOIN key_blocks USING (key)
WHERE epoch_us(input_rows.known) < last
    AND least(epoch_us(input_rows.replaced), epoch_us(input_rows.known) + getvariable('longest_span')) >= first;

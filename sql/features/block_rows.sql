-- One row per query in `asked`, and per row in `offered` that some query of its key can see, with its key's block.
-- A row stays in sight for the variable `longest_span`, in microseconds.
CREATE OR REPLACE TEMP VIEW keyed_queries AS
SELECT block, key_number, asked.* EXCLUDE (key) REPLACE (epoch_us(cutoff) AS cutoff)
FROM asked JOIN key_blocks ON coalesce(asked.key, '') = key_blocks.key;

CREATE OR REPLACE TEMP VIEW keyed_rows AS
SELECT
    block, key_number,
    offered.* EXCLUDE (key) REPLACE (epoch_us(known) AS known, coalesce(epoch_us(replaced), last) AS replaced)
FROM offered JOIN key_blocks USING (key)
WHERE epoch_us(offered.known) < last
    AND least(epoch_us(offered.replaced), epoch_us(offered.known) + getvariable('longest_span')) >= first;

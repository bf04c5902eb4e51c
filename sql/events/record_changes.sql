-- One row per key whose row in `today` differs from its last in `recorded`, or that is gone.
SELECT *, $now::TIMESTAMPTZ AS fmpipe_recorded_at
FROM (
    SELECT *, false AS fmpipe_deleted FROM today ANTI JOIN recorded USING (fmpipe_key, fmpipe_digest)
    UNION ALL BY NAME
    SELECT *, true AS fmpipe_deleted FROM recorded_keys ANTI JOIN today USING (fmpipe_key)
)
ORDER BY fmpipe_key;

-- One row per basket and department.
SELECT household_id, transaction_timestamp, department, sum(sales_value) AS sales_value
FROM source JOIN products USING (product_id)
GROUP BY ALL

-- These run in a zone with summer time and an offset of half an hour.
SELECT id FROM parts WHERE stamp > TIMESTAMPTZ '2024-06-01 02:00+00' AND made < TIMESTAMPTZ '2024-09-05 02:30+00'
SELECT id FROM parts WHERE stamp <= TIMESTAMPTZ '2024-03-10 05:45+00' OR stamp >= TIMESTAMPTZ '2024-11-03 04:00+00'
SELECT id FROM parts WHERE stamp < now() AND made < current_date
SELECT date_trunc('month', made), count(*), sum(qty) FROM parts GROUP BY 1
SELECT date_trunc('hour', stamp::timestamptz), extract(hour FROM stamp::timestamptz), count(*) FROM parts GROUP BY 1, 2
SELECT to_char(made, 'YYYY-MM'), max(stamp::timestamptz) FROM parts GROUP BY 1

-- A T-SQL expression, and PostgreSQL's for the answer that SQL Server documents.
isnull(i4, 5) => coalesce(i4, 5); iif(b, 1, 2) => CASE WHEN b THEN 1 ELSE 2 END; len('a b  ') => 3; len(1234) => 4; getdate() = localtimestamp => true
getutcdate() = now() AT TIME ZONE 'UTC' => true; newid() IS NULL => false; charindex('b', 'abab') => 2; charindex('b', 'abab', 3) => 4; charindex('x', 'ab', 2) => 0; charindex('', 'a') => 0
year(d) => extract(year FROM d)::int; month('2024-02-29') => 2; day(ts) => extract(day FROM ts)::int; eomonth('2024-01-31', 1) => DATE '2024-02-29'; eomonth(DATE '2023-02-03') => DATE '2023-02-28'
dateadd(month, 1, DATE '2024-01-31') => DATE '2024-02-29'; dateadd(dd, -1, d) => d - 1; dateadd(hour, i2, ts) => ts + i2 * INTERVAL '1 hour'; dateadd(day, 1.9, '2024-01-01') => TIMESTAMP '2024-01-02'; dateadd(qq, 1, ts) => ts + '3 months'
datediff(year, '2023-12-31', '2024-01-01') => 1; datediff(month, '2024-01-31', '2023-12-01') => -1; datediff(quarter, '2024-03-31', '2024-04-01') => 1; datediff(day, '2024-01-01 23:59', '2024-01-02') => 1
datediff(week, '2024-03-02', '2024-03-03') => 1; datediff(week, '2024-03-03', '2024-03-09') => 0; datediff(hour, '2024-01-01 10:59', '2024-01-01 11:00') => 1; datediff(second, DATE '2024-01-01', DATE '2024-01-02') => 86400
datediff_big(ms, '2024-01-01', '2025-01-01') => 31622400000; datediff(ms, '2024-01-01', '2025-01-01') => 31622400000::int; dateadd(month, datediff(month, 0, '2024-05-17'), 0) => TIMESTAMP '2024-05-01'
datepart(weekday, '2024-03-03') => 1; datepart(week, '2022-01-01') => 1; datepart(week, '2022-01-02') => 2; datepart(wk, '2000-12-31') => 54; datepart(iso_week, '2022-01-01') => 52; datepart(dy, '2024-02-01') => 32
datepart(second, '2024-01-01 10:20:30.999') => 30; datepart(ms, '2024-01-01 10:20:30.456789') => 456; datename(month, '2024-05-01') => 'May'; datename(dw, DATE '2024-03-03') => 'Sunday'; datename(year, '2024-05-01') => '2024'
convert(varchar(10), ts, 120) => left(ts::text, 10)::varchar(10); convert(varchar(8), DATE '2024-02-29', 112) => '20240229'::varchar(8); convert(varchar(30), TIMESTAMP '2024-02-29 01:02:03', 126) => '2024-02-29T01:02:03'::varchar(30)
convert(date, '29/02/2024', 103) => DATE '2024-02-29'; convert(varchar(8), TIMESTAMP '2024-02-29 01:02:03', 1) => '02/29/24'::varchar(8)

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
datefromparts(2024, 2, 29) => DATE '2024-02-29'; datetimefromparts(2024, 1, 2, 3, 4, 5, 60) => TIMESTAMP '2024-01-02 03:04:05.06'; datetrunc(month, DATE '2024-05-17') => DATE '2024-05-01'; datetrunc(week, '2024-03-06 10:00') => TIMESTAMP '2024-03-03'
try_cast('12' AS int) => 12; try_cast('x' AS int) => NULL::int; try_convert(date, '31/02/2024', 103) => NULL::date; try_cast(i8 AS smallint) => CASE WHEN i8 BETWEEN -32768 AND 32767 THEN i8::smallint END; try_cast(1 / (i4 - i4) AS text) => (1 / (i4 - i4))::text
isdate('2024-02-30') => 0; isdate('20240229') => 1; isnumeric('$1,200.5') => 1; isnumeric('nan') => 0; isnumeric(NULL) => 0; choose(2, 'a', 'b') => 'b'::text; choose(3, 1, 2) => NULL::int; square(3) => 9::float8; unicode('é') => 233
stuff('abcdef', 2, 3, 'XY') => 'aXYef'; stuff('abc', 4, 1, 'x') => NULL::text; replicate('ab', 2) => 'abab'; replicate('a', -1) => NULL::text; space(2) => '  '; quotename('a]b') => '[a]]b]'; quotename('a''b', '''') => '''a''''b'''
str(123.45, 6, 1) => ' 123.5'; str(123.45, 2, 2) => '**'; str(7) => '         7'; patindex('%[0-9]%', 'ab3') => 3; patindex('b%', 'ab') => 0; patindex('%b_', 'abab.') => 4
format(TIMESTAMP '2024-03-05 14:07:09.25', 'ddd d MMMM yyyy, hh:mm:ss.ff tt ''day'' \d') => 'Tue 5 March 2024, 02:07:09.25 PM day d'; format(DATE '2024-03-05', 'yyyyMMdd') => '20240305'
format(-1234567.895, 'N2') => '-1,234,567.90'; format(42, 'D5') => '00042'; format(0.5, '#,##0.0#') => '0.5'; format(7, '000') => '007'; format(0.25, '#.#') => '.3'

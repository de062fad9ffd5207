-- Literals and casts.
1; -1; 2147483648; -2147483648; 9223372036854775808; 1.50; .5; 1e3; 1.5e-3; 0.000; 'a'; NULL; true
'12'::int; ' 12 '::int2; '1.5'::int; 'x'::int; '99999'::int2; ''::int; '1e3'::float8; 'nan'::float4; '1e400'::float8; 1e308::float8; -1e-300::float8; 1e400::float8
1.5::int; 2.5::int; (-2.5)::int; 2.5::float8::int; 3.5::float8::int; 1e10::int; 'NaN'::float8::int; 40000::int2
12.345::numeric(5,2); 999.995::numeric(5,2); '12.345'::numeric(5,2); '12.50'::numeric; 'abc'::numeric(5,2); 7::numeric
0.1::float8::numeric; 0.1::float4::numeric; (1/3::float8)::numeric; 1e20::float8::numeric; 1.005::float8::numeric(5,2)
0.1::float4::float8; 1e300::float8::float4; 1e-300::float8::float4; 16777217::float4; 0.1::float4; 1e15::float8; NULL::numeric
true::int; 2::bool; true::text; 'yes'::bool; 'maybe'::bool; true::int8; 1.5::bool; true::varchar(2); now()::int
'abcdef'::varchar(3); 'ab'::char(4); 'ab  '::char(4)::text; 'abcdef'::char(3); 12345::varchar(3); 'abc'::char; 'é螺丝'::varchar(2)
'2024-02-30'::date; 'soon'::date; '2024-02-29 23:00'::timestamp::date; '2024-02-29'::date::timestamptz; 'infinity'::date::timestamp
'2024-03-10 02:30'::timestamp::timestamptz; '2024-03-10 12:00+00'::timestamptz::time; '25:00'::interval::time; '10:00'::time::interval
'2024-01-01 10:00:00.5'::timestamp(0); '1999-01-01 10:00:00.5'::timestamp(0); '10:00:00.456'::time(2); '2024-01-01'::date::time
'{1,2}'::int[]::text[]; '{1.5,2.5}'::numeric[]::int[]; '{1.256}'::numeric(4,2)[]; ARRAY['1','2']::int[]; ARRAY[]::int[]; '{abc}'::varchar(2)[]
'{"b":1,"a":2}'::json::jsonb; '1.5'::jsonb::int; '1.50'::jsonb::numeric; 'true'::jsonb::bool; '"a"'::jsonb::int; '{'::json; 'abc'::bytea::text
pg_typeof(1.5)::text; pg_typeof('a'::varchar(3))::text; pg_typeof(ARRAY[1])::text; pg_typeof(1::int2 + 1.5::real)::text
-- Arithmetic.
7 / 2; -7 / 2; -7 % 3; 1 / 0; 1 % 0; 2147483647 + 1; 32767::int2 + 1::int2; 32767::int2 + 1; 9223372036854775807 * 2
(-2147483648) / -1; (-2147483648) % -1; abs(-2147483648); - (-32768)::int2; 1 + '2'; '1' + '2'; 1 + 'a'; 1 + NULL; 1 + true; +5; @ -5
5 & 3; 5 | 3; 5 # 3; ~5; 1 << 31; 1::int8 << 40; -8 >> 1; 1::int2 << 15; gcd(12, 18); lcm(4, 6); to_hex(-1); to_hex(255::int8); factorial(20)
0.1 + 0.2; 1.10 * 2.0; 1.0 - 1.00; 0.0 * 5; 1 * 1.0; 10 / 4.0; 1 / 3.0; 2 / 3.0; 1e10 / 3; 1 / 30000.0; 0 / 5.0; 1.0 / 0; 1e-30 / 3; 1e50 / 7
5.5 % 2; -5.5 % 2; 5 % 0.0; div(7.5, 2); mod(7, 2); mod(7.5, 2); 1 / 3.0 * 3; 100000 / 3.0; 9999 / 9999.0; 123456789.123456789 * 987654321.987654321
1.5::float8 + 1; 1.5::real + 1; 1.5::real * 2::real; 1.5::real + 1.5; 1e308::float8 * 10; 1e-308::float8 / 1e300; 1::float8 / 0; 'NaN'::float8 / 0
'inf'::float8 - 'inf'; 1e38::real * 10::real; 5::float8 % 2; - 0::float8; 2 ^ 10; 2 ^ 0.5; 2.0 ^ 10; 2.5 ^ -2; 0 ^ -1; (-8) ^ 0.5; |/ 16; ||/ 8
round(2.5); round(-2.5); round(2.5::float8); round(7); round(1.005, 2); round(1.5, 3); round(1250, -2); round(1.5::float8, 1); round(9.999, 2); round('2.5')
trunc(-2.7); trunc(2.789, 2); trunc(1299, -2); ceil(-2.5); ceiling(2.1); floor(-2.5); floor(0.001); ceil(0.001); ceil(7); sign(-2.5); sign(0); sign(-3)
sqrt(2); sqrt(2.0); sqrt(1e10); sqrt(0.0001); sqrt(0.0); sqrt(-1); sqrt(-1.0); cbrt(8); exp(1); exp(1.0); exp(10.0); exp(-10.0); exp(0.0); exp(1000); exp(1e30); power(2.0, 1e30)
ln(2); ln(2.0); ln(1.001); ln(1e20); ln(0.001); ln(1.0); ln(0); ln(-1.0); log(100); log(100.0); log(2, 8); log(2.0); log10(1000); log(1, 5); log(0.5)
power(2, 0.5); power(1.1, 100); power(10.0, 20); power(-2.0, 3); power(-1.01, 101); power(0.0, 0); power(9.0, 0.5); pow(2, 3); power(1234.5, 2.5)
pi(); degrees(1); radians(180); sin(1); cos(0); tan(1); cot(0); asin(2); acos(0.5); atan2(1, 2); sinh(1); tanh(1); sin('inf'); scale(1.50); min_scale(1.50); trim_scale(1.50)
width_bucket(5.35, 0.024, 10.06, 5); width_bucket(-1, 0, 10, 5); width_bucket(10, 0, 10, 5); width_bucket(3, 10, 0, 5); width_bucket(1, 0, 0, 5); width_bucket(-0.1, 0, 10.0, 5)
-- Comparisons and choices.
1 = 1.0; 1 < 1.5::float8; 0.1::real = 0.1; 0.1::real = '0.1'; 'a' < 'B'; 'a'::char(3) = 'a  '; 'a'::char(3) = 'a  '::text; 'a'::char(3) = 'a '::varchar
1 = 'a'; 1 = 'a'::text; 1 = true; NULL = NULL; 'NaN'::float8 = 'NaN'; 'NaN'::float8 > 'inf'; 0::float8 = '-0'; '1 day'::interval = '24:00'; '1 mon'::interval > '29 days'
DATE '2024-01-01' = TIMESTAMP '2024-01-01'; DATE '2024-01-01' < TIMESTAMPTZ '2024-01-01 03:00+00'; TIME '10:00' = INTERVAL '10 hours'; TIME '10:00' = DATE '2024-01-01'
ARRAY[1,2] < ARRAY[1,3]; ARRAY[1] < ARRAY[1,0]; ARRAY[1,NULL] = ARRAY[1,NULL]; ARRAY[1,NULL] > ARRAY[1,2]; ARRAY[1] = '{1}'; '1'::json = '1'; '1.0'::jsonb = '1'; '[]'::jsonb < 'null'
1 IN (1, 2); 3 IN (1, NULL); 3 NOT IN (1, 2); 1 IN (1.0, 2.5); 'a' IN ('a', 'b'); 1 IN ('1', '2'); 1 IN (1, 'a'); NULL IN (1, 2); 1 IN (true, 2)
1 = ANY ('{1,2}'); 1 = ANY ('{}'); NULL::int = ANY ('{}'); 1 <> ALL ('{2,NULL}'); 1 < ALL (ARRAY[2,3]); 1 > ANY (ARRAY[2,NULL]); 1 = ANY (NULL::int[]); 1 = ALL ('{}'); 1 = ANY (1)
'abc' LIKE ANY (ARRAY['x%', 'a%']); 1.5 = ANY (ARRAY[1,2])
coalesce(NULL, 1); coalesce(NULL, NULL); coalesce(1, 2.5::float8); coalesce(1, 'a'); coalesce(1, true); coalesce('a'::varchar(3), 'b'); ≈ coalesce(1, 2.50); coalesce(1, 1 / 0)
nullif(1, 1); nullif(1, 2); nullif(1, 2.5); nullif('a', 'b'); nullif(1::int2, 5); nullif(1.50, 2); nullif('a'::varchar, 'b'); nullif(NULL, 1); nullif(floor(random()), 0); coalesce(nullif(floor(random()), 0), 2)
greatest(1, 2, NULL); least('b', 'a'); ≈ greatest(1, 2.5); greatest(NULL, NULL); greatest('NaN'::float8, 1); least(INTERVAL '1 day', '23:00'); num_nulls(1, NULL); num_nonnulls(1, NULL, 'a')
-- Text.
'a' || 'b'; 'a' || 1; 1 || 'a'; 1 || 2; 'a' || NULL; 'a' || true; 'a'::char(3) || 'b'; 'a' || 1.50; 'a' || DATE '2024-01-01'; 'a'::bytea || 'b'
concat('a', NULL, 1, true, 'x'::char(3), 1.50); concat(NULL); concat_ws(',', 'a', NULL, 2); concat_ws(NULL, 'a'); length('é螺'); octet_length('é'); char_length('ab '::char(5)); length(1)
upper('straße é ǆ'); lower('İÉΣ'); initcap('hello wORLD-x1y éa'); reverse('é螺a'); ascii('é'); ascii(''); chr(233); chr(0); chr(55296); bit_length('é'); octet_length('a'::char(3))
substr('abcdef', 2); substr('abcdef', 0, 3); substr('abcdef', -5, 3); substr('é螺丝', 2, 1); substr('abc', 2, -1); substr('abc', 9); substring('abcdef' FOR 2); substr('abc', 2, 2147483647)
left('abc', 2); left('abc', -1); left('abc', -9); right('abc', 2); right('abc', -1); right('abc', 0); right('é螺丝', 9); position('b' IN 'éb'); strpos('a', ''); strpos('a', 'b'); starts_with('ab', 'a')
trim('  a '); trim(LEADING 'xy' FROM 'xyax'); trim(TRAILING ' ' FROM ' a '); btrim('xax', 'x'); ltrim(' a'); rtrim('a..', '.'); lpad('a', 4, 'xy'); lpad('abc', 2); rpad('é', 3, '螺'); lpad('a', 3, ''); rpad('a', -1)
repeat('ab', 3); repeat('a', -1); repeat('ab', 2000000000); lpad('a', 2000000000); replace('aaa', 'aa', 'b'); replace('a', '', 'b'); translate('abc', 'ab', 'x'); overlay('abcdef' PLACING 'XY' FROM 2); overlay('abc' PLACING 'X' FROM 0 FOR 2)
split_part('a,b,c', ',', 2); split_part('a,b', ',', 5); split_part('a,b', ',', -1); split_part('a', ',', 0); split_part('a', '', 1); string_to_array('a,,b', ',', ''); string_to_array('ab', NULL); string_to_array('', ',')
quote_ident('a'); quote_ident('A b"'); quote_ident('user'); quote_ident('1a'); quote_ident(''); quote_literal('a''b\c'); quote_literal(1); quote_nullable(NULL); parse_ident('A."B c" . d'); parse_ident('a..b')
format('%s and %I and %L', 1, 'A', 'x'); format('%2$s %1$s %s', 'a', 'b'); format('%5s|%-5s|%*s', 'a', 'b', 3, 'c'); format('%s %L', NULL, NULL); format('%I', NULL); format('%s'); format('%d', 1); format('100%%'); format(NULL, 1)
md5('a'); md5('a'::bytea); sha256('a'); encode('ab', 'hex'); encode(repeat('a', 60)::bytea, 'base64'); encode('\x00ff5c41', 'escape'); decode('YWI=', 'base64'); decode('6', 'hex'); decode('a\001', 'escape'); encode('a', 'x')
convert_from('\xc3a9', 'UTF8'); convert_from('\xc3', 'UTF8'); convert_to('é', 'UTF8'); get_byte('ab', 1); get_byte('ab', 2); set_byte('ab', 0, 65); substr('abc'::bytea, 2, 1); position('b'::bytea IN 'ab'); length('é'::bytea)
'abc' LIKE 'a_c'; 'a%' LIKE 'a\%'; 'ab' LIKE 'a\b'; E'a\nb' LIKE 'a%b'; E'a\nb' LIKE 'a_b'; 'É' ILIKE 'é'; 'a%' LIKE 'a!%' ESCAPE '!'; 'a\' LIKE 'a\' ESCAPE ''; 'ab' LIKE 'a\'; 'a' LIKE 'a' ESCAPE 'xy'; 'a'::char(3) LIKE 'a'; 1 LIKE '1'; 'a' LIKE NULL
'abc' SIMILAR TO '%(b|d)%'; 'abc' SIMILAR TO 'a.c'; 'a1' NOT SIMILAR TO '[a-z][0-9]+'; substring('foobar' FROM '%#"o_b#"%' FOR '#'); substring('foobar' FROM 'o(.)b'); substring('foobar' FROM 'x')
'abc' ~ '^a.c$'; E'a\nb' ~ 'a.b'; E'a\nb' ~ '^b'; 'ABC' ~* 'b'; 'abc' !~ 'd'; 'é' ~ '[[:alpha:]]'; 'a b' ~ '\mb'; 'a' ~ '('; 'a{' ~ 'a{'; 'a]' ~ '[]]'; '&' ~ '[a&&b]'; 'A' ~ '(?i)a'; '-' ~ '[a-]'; '5' ~ '[\d]'; '<' ~ '\<'; 'a' ~ '\q'
regexp_replace('abab', 'a', 'x'); regexp_replace('abab', '(a)(b)', '\2\1\&\\', 'g'); regexp_replace('abc', 'b*', '-', 'g'); regexp_replace('A', 'a', '$1', 'i'); regexp_replace('a', 'a', 'b', 'z')
regexp_match('ab12', '([a-z]+)(\d+)(x)?'); regexp_match('a', 'b'); regexp_match('a', 'a', 'g'); regexp_split_to_array('a, b,c', ',\s*'); regexp_split_to_array('abc', ''); regexp_split_to_array(',a,', ',')
regexp_count('aaa', 'a', 2); regexp_like('A', 'a', 'i'); regexp_substr('a1b22', '\d+', 1, 2); regexp_instr('éa', 'a'); regexp_matches('a1b2', '([a-z])(\d)', 'g'); regexp_split_to_table('a b', ' ')
-- Dates and times.
DATE '2024-01-31' + 30; 30 + DATE '2024-01-31'; DATE '2024-03-01' - 1; DATE '2024-03-01' - DATE '2023-03-01'; DATE '2024-01-31' + INTERVAL '1 month'; DATE '2024-01-01' + TIME '10:00'; DATE '2024-01-01' + '1'; DATE '2024-01-05' - '2024-01-01'
DATE 'infinity' + 1; DATE 'infinity' - DATE '2024-01-01'; DATE '0001-01-01' - 1; DATE '9999-12-31' + 1; DATE '2024-01-01' + 2147483647; DATE '2024-01-01' + 1::int8; TIMESTAMP 'infinity' - INTERVAL '1 day'
TIMESTAMP '2024-03-31' - INTERVAL '1 month 1 day 1 hour'; TIMESTAMP '2024-01-01' + '1 day'; TIMESTAMP '2024-01-01' - TIMESTAMP '2024-02-03 04:05'; TIMESTAMP '2024-01-01' + INTERVAL '300000 years'; TIMESTAMP '2024-01-01' + 1
TIMESTAMPTZ '2024-03-09 12:00' + INTERVAL '1 day'; TIMESTAMPTZ '2024-03-09 12:00' + INTERVAL '24 hours'; TIMESTAMPTZ '2024-03-11' - DATE '2024-03-09'; TIME '23:00' + INTERVAL '2 hours'; TIME '01:00' - TIME '02:30'
INTERVAL '1 month' * 1.5; 0.3 * INTERVAL '1 year 1 day'; INTERVAL '1 month 1 day' / 7; INTERVAL '1 day' / 0; - INTERVAL '1 day -1 hour'; INTERVAL '1 day' - INTERVAL '1 hour'; INTERVAL '1 day' * 1e20
justify_hours('50 hours'); justify_days('65 days'); justify_interval('1 mon -1 hour'); justify_hours('1 day -1 hour'); age(TIMESTAMP '2024-03-01', TIMESTAMP '2023-01-31 12:00'); age(DATE '2020-01-31', DATE '2024-03-01'); isfinite(DATE 'infinity')
extract(year FROM DATE '0001-01-01 BC'); extract(hour FROM DATE '2024-01-01'); extract(epoch FROM DATE '2024-01-01'); extract(julian FROM DATE '2024-01-01'); extract(month FROM DATE 'infinity'); date_part('year', DATE 'infinity'); date_part('soon', now())
extract(epoch FROM INTERVAL '1 year 2 months 3 days 4.5 s'); extract(second FROM INTERVAL '-65.5 s'); extract(day FROM TIME '10:00'); extract(century FROM DATE '2000-12-31'); extract(millennium FROM DATE '0500-01-01 BC'); extract(timezone FROM TIMESTAMP '2024-01-01')
date_trunc('QUARTER', TIMESTAMP '2024-05-05'); date_trunc('century', TIMESTAMP '2000-05-05'); date_trunc('month', DATE '2024-05-05'); date_trunc('dow', TIMESTAMP '2024-05-05'); date_trunc('day', TIMESTAMPTZ '2024-05-05 01:00+00', 'Asia/Tokyo'); date_trunc('hour', INTERVAL '1 day 2:03'); date_trunc('day', '2024-01-01')
date_bin('15 min', TIMESTAMP '2024-01-01 10:44', TIMESTAMP '2001-01-01'); date_bin('1 day', TIMESTAMP '1999-01-01 10:44', TIMESTAMP '2001-01-01 03:00'); date_bin('1 month', TIMESTAMP '2024-01-01', TIMESTAMP '2001-01-01'); date_bin('0', TIMESTAMP '2024-01-01', TIMESTAMP '2001-01-01')
make_date(2024, 2, 29); make_date(2023, 2, 29); make_date(-1, 1, 1); make_time(24, 0, 0); make_time(1, 60, 0); make_timestamp(2024, 1, 2, 3, 4, 5.5); make_timestamptz(2024, 1, 2, 3, 4, 5, 'Europe/Paris'); make_interval(1, 2, 3); to_timestamp(1700000000.5); to_timestamp('NaN'); date('2024-01-01')
TIMESTAMP '2024-07-01 12:00' AT TIME ZONE 'Europe/Paris'; TIMESTAMPTZ '2024-07-01 12:00+00' AT TIME ZONE 'PST'; TIMESTAMPTZ '2024-07-01 12:00+00' AT TIME ZONE INTERVAL '-8:00'; DATE '2024-07-01' AT TIME ZONE 'UTC'; now() AT TIME ZONE 'Mars'
(DATE '2024-01-01', DATE '2024-02-01') OVERLAPS (DATE '2024-02-01', DATE '2024-03-01'); (DATE '2024-01-01', INTERVAL '40 days') OVERLAPS (DATE '2024-02-01', DATE '2024-03-01'); (DATE '2024-01-01', NULL::date) OVERLAPS (DATE '2023-02-01', DATE '2024-03-01')
now() = current_timestamp; current_date = now()::date; localtimestamp = now()::timestamp; localtime = now()::time; clock_timestamp() > '2020-01-01'; random() < 1; length(gen_random_uuid()::text)
-- Templates.
to_char(INTERVAL '1 year 2 months 3 days 27:05:06', 'YYYY MM DD HH24 HH MI SS'); to_char(INTERVAL '-1:05', 'HH24:MI'); to_char(INTERVAL '1 day', 'Day'); to_char(TIME '13:05', 'HH:MI am'); to_char(now(), ''); to_char(TIMESTAMP 'infinity', 'YYYY'); to_char(DATE '0044-03-15 BC', 'YYYY BC CC')
to_date('2024-02-29', 'YYYY-MM-DD'); to_date('20240229', 'YYYYMMDD'); to_date('29 feb 24', 'DD Mon YY'); to_date('2024/2/3', 'YYYY-MM-DD'); to_date('2023-02-29', 'YYYY-MM-DD'); to_date('x', 'YYYY'); to_date('2024', 'YYYY-MM'); to_date('March 3rd, 99', 'Month DDth, YY')
to_date('2024-060', 'YYYY-DDD'); to_date('2020-53-7', 'IYYY-IW-ID'); to_date('2460370', 'J'); to_date('2024 10', 'YYYY WW'); to_date('2024-01', 'IYYY-MM'); to_date('44 BC', 'YYYY BC'); to_date('  2024   01', 'YYYY MM'); to_date('2024-13-01', 'YYYY-MM-DD'); to_date('', 'YYYY'); to_date('2024 XI', 'YYYY RM')
to_timestamp('2024-02-29 13:05:06.12', 'YYYY-MM-DD HH24:MI:SS.US'); to_timestamp('2024-02-29T01:05 pm', 'YYYY-MM-DD"T"HH:MI AM'); to_timestamp('2024-01-01 13', 'YYYY-MM-DD HH'); to_timestamp('2024-01-01 10:00 -05:30', 'YYYY-MM-DD HH24:MI TZH:TZM'); to_timestamp('2024-01-01 24:00', 'YYYY-MM-DD HH24:MI'); to_timestamp('2024 1.5', 'YYYY SS.MS')
to_char(485, '999'); to_char(-485, '999'); to_char(485, 'FM9,999'); to_char(1485, '9G999'); to_char(12, '0999'); to_char(12, '9990999.9'); to_char(1234, '99'); to_char(0, '999'); to_char(0, 'FM999.99'); to_char(0, '9.99'); to_char(-0.1, '99.99'); to_char(-0.1, 'FM9.99'); to_char(0.1, '0.9'); to_char(0.5, '.9'); to_char(-0.001, '9.99')
to_char(148.5, 'FM999.990'); to_char(148, 'FM999.99'); to_char(-485, '999S'); to_char(485, 'S9999'); to_char(-485, '999MI'); to_char(485, 'FM999MI'); to_char(485, 'PL999'); to_char(-485, 'SG9999'); to_char(-485, '9999PR'); to_char(485, '999PR'); to_char(485, 'L999'); to_char(485, 'RN'); to_char(5.2, 'FMrn'); to_char(482, '999th')
to_char(12.45, '99V9'); to_char(0.0004859, '9.99EEEE'); to_char(485.8, '"Pre:"999" Post:" .999'); to_char(1234.5::float8, '$9,999.99'); to_char(0.125::float8, '0.99'); to_char(1.1::real, '9.9999999'); to_char(99.999, '99.99'); to_char(1, '9.9.9'); to_char(50, '990%'); to_char(5, '999.'); to_char(1::int2, '9')
to_number('12,454.8-', '99G999D9S'); to_number('-12.50', '999.99'); to_number('$1,234.56', 'L9,999.99'); to_number('12.567', '99.9'); to_number('abc', '999'); to_number('<5>', '9PR'); to_number('1234', '99'); to_number('0012', '0000')
-- Arrays and sets.
ARRAY[1, 2::int8]; ≈ ARRAY[1, 2.5]; ARRAY['a', NULL]; ARRAY[1, 'a']; (ARRAY[1,2])[2]; (ARRAY[1,2])[0]; (ARRAY[1,2])[NULL]; (ARRAY[1,2,3])[2:9]; (ARRAY[1,2,3])[3:2]; (ARRAY[1,2,3])[:2]; (ARRAY[1,2])[1::int8]
ARRAY[1] || 2; 0 || ARRAY[1]; ARRAY[1] || ARRAY[2]; ARRAY[1] || '{2}'; ARRAY[1] || NULL::int; ARRAY['a'] || 'b'::text; NULL::int[] || 1; array_cat(NULL::int[], NULL); array_append(ARRAY[1], NULL); array_prepend('a', ARRAY['b'])
array_length('{}'::int[], 1); array_upper(ARRAY[1,2], 1); array_lower(ARRAY[1], 2); cardinality('{}'::int[]); array_dims(ARRAY[1,2]); array_position(ARRAY[1,NULL], NULL); array_positions(ARRAY[1,2,1], 1); array_remove(ARRAY[1,NULL], NULL); array_replace(ARRAY[1,2], 2, 5)
array_to_string(ARRAY[1,NULL,2], ','); array_to_string(ARRAY[true,NULL], ',', '*'); array_to_string(ARRAY[1.50], ','); ARRAY[1,2] @> '{2}'; ARRAY[1] <@ ARRAY[1,2]; ARRAY[1,NULL] && ARRAY[NULL,2]
generate_series(1, 3); generate_series(3, 1); generate_series(5, 1, -2); generate_series(1, 2, 0); generate_series(2147483646, 2147483647); generate_series(1, 2::int8); generate_series(0.5, 2); generate_series(1, NULL); generate_series(1, 0, 2)
generate_series(DATE '2024-01-31', DATE '2024-04-30', '1 month'); generate_series(TIMESTAMP '2024-01-02', '2024-01-01', '-12 hours'); unnest(ARRAY['a', NULL]); unnest(NULL::int[]); generate_subscripts(ARRAY[5,6], 1); string_to_table('a,b', ',')
-- JSON.
'{"a":{"b":[1,2]}}'::json -> 'a'; '{"a":1,"a":2}'::json ->> 'a'; '[1,2]'::jsonb -> -1; '{"a":null}'::jsonb -> 'a'; '{"a":null}'::jsonb ->> 'a'; '{"a":[5,6]}'::jsonb #>> '{a,1}'; '{}'::jsonb #> '{}'; '{}' -> 'a'; json_extract_path('{"a":{"b":1}}', 'a', 'b')
'[1,[2]]'::jsonb @> '[[2]]'; '[1,2]'::jsonb @> '1'; '{"a":{"b":1,"c":2}}'::jsonb @> '{"a":{"b":1.0}}'; '["a"]'::jsonb ? 'a'; '{"a":1}'::jsonb ?| ARRAY['a','b']; '{"a":1}'::jsonb ?& ARRAY['a','b']
'{"a":1}'::jsonb || '{"a":2,"b":3}'; '[1]'::jsonb || '2'; '{"a":1,"b":2}'::jsonb - 'a'; '[1,2]'::jsonb - 0; '1'::jsonb - 'a'; json_typeof(' 1'); jsonb_array_length('[1,2]'); json_array_length('{}')
json_build_object('a', 1, 2, ARRAY[true], 'c', NULL); jsonb_build_object('b', 1.50, 'a', 'x"'); json_build_object('a'); json_build_object(NULL, 1); json_build_array(1, 'a', NULL); jsonb_build_array(); to_json('a'::text); to_jsonb(ARRAY[1,NULL]); array_to_json(ARRAY['a'])
json_array_elements('[1, {"a": 2}]'); jsonb_array_elements_text('["a", null]'); jsonb_object_keys('{"b":1,"a":2}'); json_array_elements('1')
-- What does not exist.
lenght('a'); upper(1); upper(); now(1); substr('a', 1::int8); sum('a'::text); sum('1')

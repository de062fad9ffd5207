-- Casts.
i4::int2; i8::int4; i2::int8; i8::float8; i8::float4; i4::numeric; i8::numeric(20,1); i4::numeric(5,2); i4::bool; b::int; b::text
n::int; n::int2; n::numeric(12,1); n::numeric(14,4); n::numeric(4,2); n::numeric; n::float8; n::float4; wide::float8; wide::int8; wide::numeric(30,0); wide::numeric(60,20)
bare::int; bare::numeric(20,3); bare::float8; bare::float4; f8::int; f4::int2; f8::float4; f4::float8; nullif(nullif(f8, 'NaN'), 'inf')::numeric; nullif(nullif(f4, 'NaN'), '-inf')::numeric(5,2)
i4::text; n::text; bare::text; f4::text; f8::varchar(2); d::text; tm::text; ts::text; tz::text; iv::text; u::text; bin::text; j::text; jb::text; ints::text; c::text; c::varchar(2); t::char(3); v::char(8); c::char(7)
t::int; v::numeric; v::numeric(4,1); v::float8; c::int; t::bytea; u::text::uuid; d::text::date; j::jsonb; jb::json; jb::numeric(5,2); ints::text[]; ints::float8[]; ints::text::int8[]; texts::varchar(1)[]
d::timestamp; d::timestamptz; ts::date; ts::time; ts::timestamptz; tz::date; tz::time; tz::timestamp; tm::interval; iv::time; ts::timestamp(2); tz::timestamptz(0); tm::time(0)
-- Arithmetic.
i2 + i2; i2 + i4; i4 * i8; i4 - 1; i8 + 1; 100 / i4; i4 / -1; i4 % 3; i8 % -1; -i2; abs(i8); i4 & i2; ~i8; i2 << 2; i4 + NULL; i4 / 0
n + 1; n - 0.005; n * n; n * 1.075; n * i4; n + i8; n * n * n * n; wide + wide; wide * wide; wide * n; wide - n; -n; abs(wide); n % 2; 7 % n; n * (1 - n) * (1 + n); n + NULL
≈ n / 3; ≈ 1 / n; ≈ i4 / 7.0; ≈ wide / 3; ≈ n / wide; ≈ n / wide * 100; ≈ (wide * 1e20)::numeric(50,0) / 3; ≈ n / wide + n / 3; ≈ n / 3 * 3; ≈ (n / 7) * (n / 3); ≈ n / 7 + bare; round(n / 3, 4); round(100.0 * i2 / 7, 2); n / 3 > 4; trunc(n / 7); (n / 3)::int; (n / 3)::float8; div(n, 2)
≈ bare + 1; ≈ bare * bare; ≈ bare * n; ≈ bare / 7; ≈ bare - wide; ≈ bare % 2; -bare; round(bare, 2); round(bare); sign(bare)
round(n); round(n, 1); round(n, 5); round(n, -1); ≈ round(n, grp); trunc(n); trunc(n, 1); ceil(n); floor(n); ceil(wide); round(wide, 9); sign(n); round(i4); round(i4, 2); round(f8); ceil(f4); sign(f8); trunc(f8)
≈ sqrt(n); ≈ ln(n); ≈ log(n); ≈ power(n, 2); ≈ exp(n / 1e9); sqrt(i4); ln(f8); power(f8, 2); i2 ^ 2; width_bucket(n, 0, 20, 4)
f8 + f8; f8 - f8; f8 * 0; f8 / f8; 1 / f8; f4 + f4; f4 * 2; f4 + f8; f4 + n; f8 * i8; -f8; abs(f4); f8 - f8 > 0; -f8 > 0
-- Comparisons.
i2 = 1; i2 < 100000; i2 = 1.0; i2 > 0.5; i4 = i8; i4 < n; i8 = 9007199254740992::float8; i8 = 9007199254740993; 5 = i8; i4 = '7'; i2 = '100000'; i4 = NULL; i4 < 1e30; i4 > 0.5::float8
n = 12.5; n > 12.499; n < 1e20; n = 0; n > i8; n < wide; wide > bare; bare = 1.50; n = '12.5'; n > '12.499'; n < f8; n = 0.45::float8
f4 = 0.1; f4 = '0.1'; f4 = 1.5; f4 = f8; f8 = 0; f8 > 1e308; f8 = 'NaN'; f8 < 0; f8 IN (0, 2.5, 7, 8, 9); f8 IN ('NaN', 1, 2, 3, 4); f4 IN (0.1, 1.5)
t = 'bolt'; t < v; v = 'bolt'; v = 'a very long string indeed'; c = 'ab '; c = t; c = v; c < 'ab c'; c IN ('ab  ', '7'); v IN ('12', 'Bolt', NULL); t IN (v, 'bolt'); b = 't'; b > false
d = '2024-02-29'; d = TIMESTAMP '2024-02-29'; d < TIMESTAMP '2024-02-29 00:00:01'; d >= TIMESTAMPTZ '2024-02-29'; d = ts; d < tz; ts > tz; ts = DATE '2021-01-03'; ts < TIMESTAMPTZ '2024-02-29 12:00+00'; tz > '2024-11-03 01:30'; tm > '12:00'; d IN ('2024-02-29', '1999-12-31')
iv = '1 day'; iv >= '30 days'; iv IN ('24:00', '1 mon'); u = '00000000-0000-0000-0000-000000000001'; u > 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a10'; bin < 'b'; jb = '1'; jb > '2'; ints = '{1,2}'; ints > '{3,1}'; ints < ARRAY[1,2,4]
i4 IN (7, 0); i2 IN (1, 100000); i4 IN (7.0, 0.5); i4 NOT IN (7, NULL); n IN (12.5, 0, 1, 2); i4 IN (i2, 7); i4 BETWEEN 0 AND 7.5; i2 IS DISTINCT FROM i8; iv IS NOT DISTINCT FROM '1 day'
i2 = ANY (ints); i8 <> ALL (ints); 2 < ANY (ints); n > ALL (ints); t = ANY (texts); 'a' = ANY (texts); i4 = ANY ('{7,0}'); i4 <> ALL ('{7}'); v = ANY ('{12,Bolt}'); t LIKE ANY ('{b%,s%}')
coalesce(i2, i8); coalesce(t, v, 'none'); coalesce(v, 'none'); coalesce(c, 'x')::text; ≈ coalesce(n, 0); ≈ coalesce(n, bare); coalesce(d, ts); coalesce(i4, 1 / (id - 1)); coalesce((SELECT max(a.i4) FROM awkward a WHERE a.grp = awkward.id), 0); coalesce(ints, '{}'); nullif(i4, 7); nullif(n, 0); nullif(v, ''); nullif(i4, 7.0); nullif(c, 'ab')
greatest(i2, i4, 3); least(f8, 1); greatest(t, v); ≈ least(n, i4); greatest(d, ts); least(iv, '1 day 1 s'); CASE WHEN b THEN i2 ELSE f4 END; ≈ CASE WHEN b THEN n ELSE 0 END; CASE i2 WHEN 1.0 THEN 'one' END; CASE WHEN i4 <> 0 THEN 14 / i4 END
-- Text.
t || v; c || '|'; t || i4 || b; n || v; bin || bin; concat(t, c, b, n, tz); concat_ws('-', t, i4, ints); format('%s/%L', c, t); length(t); length(c); octet_length(c); length(bin); upper(t); lower(c); initcap(t)
substr(t, 2, 3); substr(v, i2); substr(t, i2, grp); left(v, i2); right(t, i2); strpos(t, 'o'); trim(t); lpad(v, 6, '*'); replace(t, 'o', '00'); split_part(v, ',', grp); reverse(v); md5(t); quote_literal(t); string_to_array(v, ','); encode(bin, 'base64')
t LIKE 'b%'; t LIKE '%\%%'; t LIKE '%\\%'; t LIKE '____'; t NOT LIKE '%o%'; t ILIKE '%é'; t ILIKE 'TWO%'; t LIKE '%'; t LIKE ''; t LIKE 'Two_words'; t ILIKE v; v LIKE '__🔩'; t ILIKE '%STRASSE%'; c LIKE 'ab'; c LIKE 'ab%'; c LIKE 'ab %'; c LIKE '% '; c LIKE '%b%'; c LIKE '___%'
t ~ '^[a-z]+$'; t ~* 'é$'; c ~ 'b$'; t SIMILAR TO '%(o|a)%'; regexp_replace(t, '\s+', '_', 'g'); substring(t FROM '\d+'); regexp_split_to_array(v, ',')
-- Dates and times.
d + 1; d - i2; d - DATE '2024-01-01'; d + iv; d + tm; ts + iv; ts - iv; tz + iv; tz - INTERVAL '1 day'; ts - d; tz - ts; tm + iv; tm - TIME '12:00'; iv + iv; iv * 2.5; iv / 3; -iv; i2 * INTERVAL '1 hour'; justify_interval(iv); age(ts, d); age(tz, TIMESTAMPTZ '2020-02-29')
extract(year FROM d); extract(quarter FROM d); extract(month FROM ts); extract(week FROM d); extract(isoyear FROM d); extract(day FROM tz); extract(dow FROM d); extract(isodow FROM d); extract(doy FROM ts); extract(decade FROM d); extract(century FROM ts); extract(millennium FROM d)
extract(hour FROM tz); extract(minute FROM tm); extract(second FROM ts); extract(milliseconds FROM ts); extract(microseconds FROM tm); extract(epoch FROM ts); extract(epoch FROM tz); extract(epoch FROM d); extract(epoch FROM tm); ≈ extract(julian FROM ts); extract(timezone FROM tz); extract(timezone_hour FROM tz)
extract(epoch FROM iv); extract(month FROM iv); extract(year FROM iv); extract(hour FROM iv); extract(second FROM iv); extract(quarter FROM iv); date_part('second', ts); date_part('epoch', tz); date_part('hour', d); date_part(CASE WHEN b THEN 'year' ELSE 'day' END, ts); floor(extract(epoch FROM tz) / 3600) * 3600
date_trunc('second', ts); date_trunc('hour', tz); date_trunc('day', tz); date_trunc('week', ts); date_trunc('month', d); date_trunc('quarter', tz); date_trunc('year', ts); date_trunc('decade', ts); date_trunc('millennium', ts); date_trunc('year', iv); date_trunc('minute', iv); date_bin('6 hours', tz, '2000-01-01')
ts AT TIME ZONE 'Asia/Kolkata'; tz AT TIME ZONE 'Europe/London'; make_date(2024, grp, id); to_timestamp(i4)
to_char(ts, 'YYYY-MM-DD HH24:MI:SS.US'); to_char(ts, 'FMDay, FMDDth FMMonth Y,YYY HH12:MI a.m.'); to_char(d, 'DAY Day dy MONTH Mon mon RM'); to_char(d, 'IYYY IY IW ID IDDD D DDD W WW Q J CC YY Y'); to_char(tz, 'HH24 TZ tz OF TZH:TZM'); to_char(ts, 'SSSS MS FF2 "at" \"x\" AD'); to_char(iv, 'YY-MM-DD HH24:MI:SS')
to_char(n, 'FM999,990.00'); to_char(n, '99999999999.9'); to_char(i4, 'S0000'); to_char(i8, '9G999G999G999G999G999G999'); to_char(bare, '990D999MI'); to_char(n, 'FM9999999999.99PR'); to_date(to_char(d, 'DD Mon YYYY'), 'DD Mon YYYY')
-- Arrays and JSON.
ARRAY[i2, i4]; ARRAY[t, 'x']; ints[1]; texts[grp]; ints[2:3]; cardinality(ints); array_length(texts, 1); ints || i4; ints || ints; texts || t; array_position(texts, 'b'); array_remove(ints, 2); ints @> '{2}'; texts && '{a}'; array_to_string(texts, '/', '?'); unnest(ints); generate_series(1, grp)
j -> 'b'; jb -> 'b'; j ->> 'a'; jb ->> 1; jb #> '{b,c}'; j #>> '{2,k}'; jsonb_typeof(jb); jb ? 'a'; jb @> '{"a":1}'; jb || '{"z":0}'; to_json(t); to_json(ts); to_json(tz); to_json(f8); to_jsonb(n); to_json(c); to_json(iv); to_json(bin); to_json(texts); json_build_object('d', d, 'j', j); jsonb_build_array(b, u)

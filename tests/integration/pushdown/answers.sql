-- Text.
SELECT * FROM parts
SELECT id FROM parts WHERE name IN ('', 'pin ', '🔩', 'maß', 'c:\dir', 'it''s', '?', '@P1')
SELECT id FROM parts WHERE name NOT IN ('Pin', 'mass') AND code NOT IN ('k', '')
SELECT id FROM parts WHERE (name IN ('pin', NULL, 'cog', 'p')) IS NULL
SELECT id FROM parts WHERE NOT (name = 'cog' OR code = 'k ')
SELECT id FROM parts WHERE name >= 'pin' AND name < 'pin '
SELECT id FROM parts WHERE name > 'Ａ'
SELECT id FROM parts WHERE name < '🔩' AND code <= 'k'
SELECT id FROM parts WHERE name < code
SELECT id FROM parts WHERE name IS NOT DISTINCT FROM 'pin' OR code IS DISTINCT FROM name
SELECT id FROM parts WHERE name LIKE 'pin_'
SELECT id FROM parts WHERE name LIKE '%n'
SELECT id FROM parts WHERE name NOT LIKE '_'
SELECT id FROM parts WHERE code LIKE 'k_'
SELECT id FROM parts WHERE name LIKE 'a!%' OR name LIKE '*%' OR name LIKE 'c:\\%' OR name LIKE '5\%%' OR name LIKE '?%'
SELECT id FROM parts WHERE name LIKE 'pï%' OR starts_with(name, 'a_') OR name LIKE '歯%'
SELECT id FROM parts WHERE name ILIKE 'kit' OR name ILIKE 'PÏ%'
SELECT id FROM parts WHERE name NOT ILIKE 'pin'
SELECT id FROM parts WHERE lower(name) = 'kit' OR upper(name) = 'COG'
SELECT id FROM parts WHERE name ~ '^[A-Z]' OR name ~ '\s$'
SELECT id FROM parts WHERE length(name) = 1 OR length(code) = 2
SELECT id FROM parts WHERE left(name, 1) = '🔩' OR substr(code, 2) = ' ' OR substr(name, 2, 2) = 'ïn'
SELECT id FROM parts WHERE trim(name) = 'pin' AND rtrim(code) || '-' || ltrim(name) <> 'k-pin'
SELECT id FROM parts WHERE qty::text = '7' OR name || qty = 'pin3'
SELECT id FROM parts WHERE coalesce(name, 'cog') = 'cog' OR nullif(code, 'k') IS NULL
SELECT code, name, count(*) FROM parts GROUP BY code, name
SELECT CASE WHEN qty > 10 THEN 'x' WHEN qty > 5 THEN 'X' WHEN qty > 0 THEN 'x ' END, count(*) FROM parts GROUP BY 1
SELECT left(code, 1), count(DISTINCT code), min(code), max(code) FROM parts GROUP BY 1
SELECT min(name), max(name) FROM parts
SELECT active, max(name), min(name), avg(qty) FROM parts GROUP BY active
SELECT id, code FROM parts ORDER BY code, id LIMIT 100
SELECT id, name FROM parts ORDER BY name DESC NULLS LAST, id LIMIT 12 OFFSET 3
SELECT name, count(*) FROM parts GROUP BY name ORDER BY count(*) DESC, name LIMIT 20
SELECT id, name || code FROM parts ORDER BY 2, 1 LIMIT 30
SELECT DISTINCT name FROM parts ORDER BY name
-- Logic.
SELECT id FROM parts WHERE active IS NOT FALSE AND (qty > 3) IS NOT TRUE
SELECT id FROM parts WHERE active = (qty > 3) OR (name = 'pin') IS TRUE
SELECT id FROM parts WHERE CASE WHEN qty > 5 THEN active ELSE name = 'pin' END
SELECT active, bool_and(qty > -5), bool_or(active), count(active) FROM parts GROUP BY active ORDER BY active
SELECT count(*) FILTER (WHERE name = 'pin'), sum(qty) FILTER (WHERE active), count(DISTINCT code) FILTER (WHERE qty > 0) FROM parts
-- Numbers, and their errors.
SELECT id FROM parts WHERE qty / 3 = -1 OR qty % 4 = -1 OR -qty = 2 OR abs(qty) = 4
SELECT id FROM parts WHERE qty > 2.5 AND qty IN (3, 4.0, 4.5, 9, 10)
SELECT id FROM parts WHERE big = 9223372036854775806 AND big < 1e40
SELECT id FROM parts WHERE price * qty - 0.005 > 4000 OR round(price, 1) = round(price) OR floor(price) = ceil(price)
SELECT id FROM parts WHERE price > 500.00000000000000000000000000000000000000001
SELECT id FROM parts WHERE weight * 2 + qty > 60 OR weight < 'NaN' AND weight > '-Infinity' AND price::float8 > 990
SELECT id FROM parts WHERE price::int = 500 OR weight::int % 2 = 0
SELECT sum(price * qty), sum(price * price), sum(big * 2.5), sum(weight), avg(qty), avg(big) FROM parts
SELECT sum(CASE WHEN active THEN price ELSE 0.125 END), max(coalesce(qty, -2.5)) = 19 FROM parts
SELECT sum(qty), min(name), count(*) FROM parts WHERE id > 1000
SELECT sum(DISTINCT qty), count(DISTINCT price) FROM parts
SELECT round(price), count(*) FROM parts GROUP BY 1
SELECT qty % 3, sum(qty + 1) * 2 FROM parts GROUP BY 1 HAVING sum(qty) + 1 > 0 ORDER BY sum(big) DESC, 1
SELECT count(*) FROM parts WHERE big + id > 0
SELECT count(*) FROM parts WHERE big - 9223372036854775807 - 9223372036854775805 < 0
SELECT count(*) FROM parts WHERE id - 2147483647 - 2 < 0
SELECT count(*) FROM parts WHERE id - 2147483647 - 3 < 0
SELECT count(*) FROM parts WHERE id + 2147483527 > 0
SELECT count(*) FROM parts WHERE id + 2147483528 > 0
SELECT count(*) FROM parts WHERE (id * 1000)::smallint > 0
SELECT count(*) FROM parts WHERE big::int > 0
SELECT count(*) FROM parts WHERE 100 / qty > 9
SELECT count(*) FROM parts WHERE id % 0 = 1
SELECT count(*) FROM parts WHERE qty = 0 OR 100 / qty > 9
SELECT count(*) FROM parts WHERE qty & 255 <> 0 AND 100 / qty > 9
SELECT sum(CASE WHEN qty <> 0 THEN 100 / qty END), sum(100 / nullif(qty, 0)) FROM parts
SELECT max(big + 1) FROM parts WHERE big < 9223372036854775807
-- Dates and times.
SELECT id FROM parts WHERE stamp < 'infinity' AND made > '0044-03-15 BC' AND stamp < '10000-01-01' AND made >= '0001-01-01'
SELECT id FROM parts WHERE stamp::date <= '2023-03-05' OR stamp::date > '2024-11-05' OR stamp::date = made
SELECT id FROM parts WHERE made > TIMESTAMP '2024-03-05 10:00' OR made <= TIMESTAMP '2023-03-05 00:00' OR made > stamp
SELECT id FROM parts WHERE made - DATE '2024-01-01' > 100 OR made + 30 < '2023-04-01' OR stamp + INTERVAL '1 month' < '2023-04-01'
SELECT date_trunc('second', stamp), date_trunc('minute', stamp), date_trunc('hour', stamp), date_trunc('day', stamp), count(*) FROM parts GROUP BY 1, 2, 3, 4
SELECT date_trunc('week', stamp), date_trunc('month', stamp), date_trunc('quarter', stamp), count(*) FROM parts GROUP BY 1, 2, 3
SELECT date_trunc('month', made), date_trunc('week', made), count(*) FROM parts GROUP BY 1, 2
SELECT extract(year FROM made), extract(quarter FROM made), extract(month FROM made), extract(week FROM made), extract(day FROM made), count(*) FROM parts GROUP BY 1, 2, 3, 4, 5
SELECT extract(dow FROM stamp), extract(doy FROM stamp), date_part('hour', stamp), extract(minute FROM stamp)::int, count(*) FROM parts GROUP BY 1, 2, 3, 4
SELECT to_char(stamp, 'YYYY-MM-DD HH24:MI:SS'), to_char(made, 'yyyy/Q'), count(*) FROM parts GROUP BY 1, 2
SELECT to_char(made, 'Mon YY'), count(*), sum(price), min(name) FROM parts GROUP BY 1
SELECT stamp::date, min(stamp), max(made) FROM parts GROUP BY 1 ORDER BY 1 NULLS FIRST LIMIT 20
SELECT count(*) FROM parts WHERE extract(hour FROM made) = 0
-- Order and pages.
SELECT id FROM parts ORDER BY made NULLS FIRST, qty DESC NULLS LAST, made, id OFFSET 100
SELECT count(*) FROM (SELECT id FROM parts OFFSET 100) rest
SELECT count(*) FROM (SELECT 1 FROM parts LIMIT 7) few
SELECT id FROM (SELECT id, qty FROM parts ORDER BY price, id LIMIT 50) cheap WHERE qty > 10 ORDER BY id DESC LIMIT 4 OFFSET 1
SELECT id FROM (SELECT id FROM parts ORDER BY id LIMIT 5) few ORDER BY id OFFSET 9
SELECT id FROM parts ORDER BY id LIMIT 9223372036854775807 OFFSET 118
SELECT array_agg(id) FROM (SELECT id FROM parts WHERE name ~* 'pin' ORDER BY price DESC, id) sorted
SELECT 1 FROM (SELECT max(qty) FROM parts) one
SELECT 'all' AS label, count(*) FROM parts GROUP BY 1
SELECT qty, qty AS again, count(*) FROM parts GROUP BY 1, 2
SELECT max(n), count(*) FROM (SELECT owner_id, count(*) AS n FROM parts GROUP BY 1) counted
SELECT owner_id, active, grouping(active), count(*), avg(price), max(name) FROM parts GROUP BY ROLLUP (owner_id, active)
SELECT code, count(*), sum(qty) FROM parts WHERE id > 1000 GROUP BY CUBE (code)
SELECT id FROM parts WHERE name ~* 'pin' ORDER BY price DESC, id LIMIT 5 OFFSET 2
SELECT id FROM parts WHERE qty & 255 <> 0 ORDER BY 100 / qty, id LIMIT 5
-- Joins and set operations.
SELECT p.id, o.id FROM parts p JOIN owners o ON o.name = p.name
SELECT p.id, o.id FROM parts p RIGHT JOIN owners o ON o.id = p.owner_id AND p.qty > 15 AND o.region = 'east'
SELECT p.id, o.id, o.tag FROM (SELECT * FROM parts WHERE qty > 15) p FULL JOIN (SELECT id, 'seen' AS tag FROM owners WHERE id > 3) o ON o.id = p.owner_id
SELECT p.id, o.known, o.region FROM parts p LEFT JOIN (SELECT id, true AS known, coalesce(region, '?') AS region FROM owners) o ON o.id = p.owner_id
SELECT p.id FROM parts p LEFT JOIN owners o ON o.id = p.owner_id ORDER BY o.id, p.id LIMIT 115
SELECT o.id, n FROM owners o LEFT JOIN (SELECT owner_id, count(*) AS n FROM parts WHERE qty > 17 GROUP BY 1) c ON c.owner_id = o.id
SELECT o.id, p.id FROM owners o LEFT JOIN (parts p JOIN owners w ON w.id = p.qty AND w.region = 'west') ON p.owner_id = o.id
SELECT a.id, b.id FROM parts a JOIN parts b ON b.id = a.id + 1 AND b.made > a.made WHERE a.qty > 0
SELECT count(*) FROM parts a JOIN parts b ON a.made = b.made OR a.stamp = b.stamp
SELECT a.id, b.id FROM parts a JOIN parts b ON a.active = b.active AND a.code = b.code WHERE a.id < 9
SELECT count(*) FROM parts a, owners b
SELECT count(*) FROM parts a JOIN parts b ON a.qty IS NOT DISTINCT FROM b.qty
SELECT id FROM parts WHERE name IN (SELECT name FROM owners WHERE region <> 'east')
SELECT id FROM parts WHERE name NOT IN (SELECT name FROM owners WHERE id < 12)
SELECT id FROM parts WHERE qty NOT IN (SELECT id FROM owners WHERE id > 100)
SELECT sum(qty + 1) FROM parts p WHERE EXISTS (SELECT 1 FROM owners o WHERE o.id = p.owner_id AND o.name <> p.name)
SELECT id, (SELECT count(*) FROM parts p WHERE p.owner_id = o.id AND p.qty > 17) FROM owners o
SELECT id FROM parts WHERE price = (SELECT max(price) FROM parts)
SELECT name FROM parts UNION SELECT region FROM owners UNION SELECT code FROM parts
SELECT price FROM parts WHERE id < 5 UNION ALL SELECT id + 0.25 FROM owners
SELECT id, name FROM ((SELECT id, name FROM parts ORDER BY id DESC LIMIT 3) UNION ALL (SELECT id, name FROM owners ORDER BY id LIMIT 2)) u ORDER BY id
SELECT name, code FROM parts EXCEPT SELECT name, 'k' FROM owners
SELECT count(*) FROM (SELECT name FROM parts INTERSECT SELECT name FROM owners) shared
SELECT qty FROM parts EXCEPT ALL SELECT id FROM owners
SELECT NULL::int, 'a' UNION ALL SELECT qty, name FROM parts WHERE id < 3

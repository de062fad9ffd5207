-- Names and types of result columns.
SELECT 1, 'a', NULL, true, 1.50, -2147483648, 2147483648, DATE '2024-01-01', INTERVAL '90' MINUTE
SELECT id, id, s.id, (id), id::text, CAST(1 AS bigint), id + 1, abs(id), CASE WHEN id > 1 THEN 1 END FROM staff s
SELECT CASE WHEN id > 1 THEN 0 ELSE pay END, coalesce(pay, 0), trim(name), substring(name FROM 2), tags[1], ARRAY[id] FROM staff
SELECT (SELECT max(id) FROM dept), (SELECT max(id) FROM dept)::text, EXISTS (SELECT 1), NOT EXISTS (SELECT 1), ARRAY(SELECT id FROM dept ORDER BY 1 DESC)
SELECT id AS Upper, id AS "Upper", id top, id start, id AS format FROM dept
SELECT d.*, s.* FROM dept d, staff s WHERE s.id = d.id
SELECT FROM dept
TABLE dept
-- Grammar that parsers get wrong.
SELECT -2 ^ 2, 2 - -2, 1<-1, 1<>-1, 2*-1, 1=-1, - 2::text::int
SELECT id FROM staff WHERE pay IS DISTINCT FROM 300 AND id < 4 OR id = 8
SELECT pay ISNULL, pay NOTNULL, NOT pay IS NULL, tags [1], tags[1:1], tags[2:], s.tags[1] FROM staff s
SELECT 'a' || 'b' ~ 'ab', 'ab' LIKE 'a' || '%', 1 + 2 BETWEEN 3 AND 4 AND true
SELECT E'a\tb', $$it's$$, $x$ $$ $x$, U&'\00e9', 'a''b' /* one /* two */ three */
SELECT name COLLATE "C", name SIMILAR TO '(A|b)%', name LIKE 'b#o' ESCAPE '#', name NOT ILIKE 'BO' FROM staff
SELECT name NOT ILIKE ALL (ARRAY['a%', '%O']), trim(TRAILING FROM ' a '), name LIKE ANY (ARRAY['A%', '%o']), pay OPERATOR(pg_catalog.+) 1, pg_catalog.abs(pay) FROM staff
SELECT INTERVAL '1' YEAR, INTERVAL '1-2' YEAR TO MONTH, INTERVAL '1 2:03:04' DAY TO MINUTE, INTERVAL '1.5' SECOND
SELECT '2024-01-01 10:00:00.567'::timestamp(1), '10:00:00.5'::time(0), 'abc'::varchar(2), 'a'::char(3), 1.005::numeric(4,2)
SELECT count(CASE (random() < 0.5)::int WHEN 0 THEN 1 WHEN 1 THEN 1 END) FROM generate_series(1, 200)
SELECT rate > 1.5e-300, -1e300 < rate, 1e200::float8, CAST(-1e-200 AS double precision) FROM staff
-- Rows.
SELECT id FROM staff WHERE (dept_id, pay) = (2, 300) OR (dept_id, pay) IN ((1, 900), (3, NULL))
SELECT id, (dept_id, pay) < (2, 301), (dept_id, pay) >= (2, 300), ROW(dept_id, pay) <> ROW(2, 300) FROM staff
SELECT id, (dept_id, name) IS NULL, (dept_id, pay) IS NOT NULL, (dept_id, pay) IS DISTINCT FROM (2, NULL) FROM staff
SELECT (hired, hired + 5) OVERLAPS (DATE '2021-06-02', DATE '2021-07-01') FROM staff
-- An operand does not fail on a row that another has decided.
SELECT id FROM staff WHERE pay <> 0 AND 900 / pay > 2
SELECT id FROM staff WHERE pay = 0 OR 900 / pay > 2
SELECT id, pay <> 0 AND 900 / pay > 2, pay = 0 OR 900 / pay > 2, CASE WHEN pay <> 0 THEN 900 / pay END FROM staff
SELECT * FROM (SELECT id, 900 / pay AS share FROM staff WHERE pay <> 0) paid WHERE share > 2
SELECT sum(900 / pay) FILTER (WHERE pay <> 0) FROM staff
SELECT 900 / pay FROM staff
-- Order and limits.
SELECT id, pay FROM staff ORDER BY pay, id DESC
SELECT id FROM staff ORDER BY pay DESC NULLS LAST, name, 1
SELECT id, -id AS pay FROM staff ORDER BY pay
SELECT id, -id AS pay FROM staff ORDER BY pay + 0, id
SELECT id, -id AS "Pay" FROM staff ORDER BY pay, id
SELECT id FROM staff ORDER BY rate, shift, id
SELECT id FROM staff ORDER BY id LIMIT 2 OFFSET 3
SELECT id FROM staff ORDER BY id LIMIT ALL OFFSET NULL
SELECT id FROM staff ORDER BY id LIMIT 1 + 1.4
SELECT id FROM staff ORDER BY id LIMIT (SELECT min(id) + 1 FROM dept)
SELECT id FROM staff ORDER BY id OFFSET 6 ROWS FETCH FIRST ROW ONLY
SELECT pay FROM staff ORDER BY pay FETCH FIRST 4 ROWS WITH TIES
SELECT pay FROM staff ORDER BY pay OFFSET 2 FETCH FIRST 2 ROWS WITH TIES
SELECT * FROM (SELECT id FROM staff ORDER BY id DESC LIMIT 3) last ORDER BY id
(SELECT id FROM staff ORDER BY id DESC) LIMIT 3
SELECT count(*) FROM (SELECT id FROM staff LIMIT 0) none
SELECT DISTINCT pay FROM staff ORDER BY pay DESC
SELECT DISTINCT dept_id, pay > 100, 'x' FROM staff
SELECT count(*) FROM (SELECT DISTINCT shift FROM staff) a, (SELECT DISTINCT rate FROM staff) b
SELECT DISTINCT ON (dept_id) dept_id, id FROM staff ORDER BY dept_id, pay DESC, id
SELECT DISTINCT ON (pay > 100) id FROM staff ORDER BY pay > 100, id DESC
VALUES (1, 'a'), (2::bigint, NULL), (NULL, 'c') ORDER BY 1 DESC
SELECT * FROM (VALUES (1, 'x'), (2, 'y')) v (n) WHERE n > 1
-- Grouping.
SELECT dept_id, count(*), count(pay), sum(pay), min(name), max(hired) FROM staff GROUP BY dept_id
SELECT pay / 100 AS band, count(*) FROM staff GROUP BY band
SELECT pay / 100 + 1, sum(id) + 1 FROM staff GROUP BY pay / 100 HAVING sum(id) > 2 ORDER BY sum(id), 1
SELECT pay / 1000 AS pay, count(*) FROM staff GROUP BY pay
SELECT 'all' AS label, 1, count(*) FROM staff GROUP BY 1, 2
SELECT 'all', count(*) FROM staff WHERE false GROUP BY 1
SELECT count(*), sum(pay), max(name) FROM staff WHERE false
SELECT 1 FROM staff HAVING count(*) > 100
SELECT 1 FROM staff HAVING true
SELECT count(*) FROM staff HAVING false
SELECT count(*) FROM staff GROUP BY ()
SELECT count(*) FROM staff GROUP BY dept_id, dept_id, (dept_id, pay)
SELECT d.id, d.name, count(s.id) FROM dept d LEFT JOIN staff s ON s.dept_id = d.id GROUP BY d.id
SELECT count(*) FROM staff GROUP BY shift
SELECT count(DISTINCT pay), sum(DISTINCT pay), count(DISTINCT name), count(*) FILTER (WHERE pay > 100) FROM staff
SELECT string_agg(name, ',' ORDER BY id DESC), array_agg(DISTINCT pay), array_agg(DISTINCT pay ORDER BY pay DESC) FROM staff
SELECT array_agg(id), string_agg(name, ','), sum(id) FROM (SELECT id, name FROM staff ORDER BY rate DESC, id) s WHERE id > 1
SELECT dept_id, json_agg(id) FROM (SELECT * FROM staff ORDER BY dept_id, shift, id DESC LIMIT 7) s GROUP BY dept_id
SELECT id, row_number() OVER () FROM (SELECT id FROM staff ORDER BY shift, id) s
SELECT percentile_disc(0.25) WITHIN GROUP (ORDER BY pay DESC), mode() WITHIN GROUP (ORDER BY pay) FROM staff
SELECT dept_id, pay, count(*), grouping(dept_id, pay), grouping(pay) FROM staff GROUP BY ROLLUP (dept_id, pay)
SELECT dept_id, pay > 100, sum(id), grouping(pay > 100, dept_id) FROM staff GROUP BY CUBE (dept_id, pay > 100)
SELECT dept_id, name, count(*) FROM staff GROUP BY GROUPING SETS ((name), (dept_id), (dept_id), ())
SELECT dept_id, name, count(*) FROM staff GROUP BY dept_id, ROLLUP (name) HAVING name IS NULL
SELECT dept_id, count(*) FROM staff GROUP BY ROLLUP (dept_id) HAVING dept_id IS NULL
SELECT dept_id, count(*) FROM staff WHERE id < 0 GROUP BY ROLLUP (dept_id)
SELECT dept_id, count(*) FROM staff WHERE false GROUP BY ROLLUP (dept_id)
SELECT dept_id FROM staff GROUP BY ROLLUP (dept_id)
-- Windows.
SELECT id, row_number() OVER (ORDER BY id DESC), rank() OVER (ORDER BY pay), count(*) OVER () FROM staff
SELECT id, sum(pay) OVER (PARTITION BY dept_id), sum(pay) OVER (ORDER BY pay), lag(name, 1, 'none') OVER (ORDER BY id) FROM staff
SELECT id, sum(pay) OVER w, max(pay) OVER (w ROWS 1 PRECEDING) FROM staff WINDOW p AS (PARTITION BY dept_id), w AS (p ORDER BY id)
SELECT id, count(*) OVER (ORDER BY pay RANGE BETWEEN 150 PRECEDING AND 150 FOLLOWING) FROM staff
SELECT id, count(*) OVER (ORDER BY hired RANGE BETWEEN INTERVAL '1 day' PRECEDING AND CURRENT ROW) FROM staff
SELECT id, sum(id) OVER (ORDER BY pay GROUPS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) FROM staff
SELECT id, count(*) OVER (ORDER BY name, pay RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING), count(*) OVER (RANGE CURRENT ROW) FROM staff
SELECT id, count(*) FILTER (WHERE pay > 100) OVER (ORDER BY id) FROM staff
SELECT dept_id, sum(pay), sum(sum(pay)) OVER (ORDER BY dept_id), rank() OVER (ORDER BY count(*) DESC) FROM staff GROUP BY dept_id
SELECT * FROM (SELECT id, dept_id, row_number() OVER (PARTITION BY dept_id ORDER BY id) AS n FROM staff) ranked WHERE n = 1 AND id > 1
SELECT id FROM staff ORDER BY row_number() OVER (ORDER BY id DESC) LIMIT 2
-- Set operations.
SELECT id FROM dept UNION SELECT pay FROM staff ORDER BY id DESC LIMIT 4
SELECT NULL UNION ALL SELECT 1 UNION ALL SELECT '2' UNION ALL SELECT 2.5::float8
SELECT 'a' UNION SELECT 'b' UNION ALL SELECT 'a'
SELECT dept_id FROM staff INTERSECT SELECT parent FROM dept
SELECT dept_id FROM staff EXCEPT SELECT parent FROM dept
SELECT dept_id FROM staff INTERSECT ALL SELECT parent FROM dept
SELECT dept_id FROM staff EXCEPT ALL SELECT parent FROM dept
SELECT 1 UNION SELECT 2 INTERSECT SELECT 3
SELECT * FROM (SELECT id, name FROM dept UNION ALL SELECT id, name FROM staff) everyone WHERE id = 2
SELECT * FROM (SELECT dept_id FROM staff EXCEPT SELECT parent FROM dept) rest WHERE dept_id IS NULL OR dept_id > 2
(SELECT id FROM dept ORDER BY id LIMIT 1) UNION ALL (SELECT id FROM staff ORDER BY id DESC LIMIT 1)
-- Mistakes.
SELECT nope FROM staff
SELECT x.id FROM staff
SELECT id FROM staff, dept
SELECT * FROM staff, staff
SELECT *
SELECT id FROM staff WHERE pay
SELECT name FROM staff GROUP BY dept_id
SELECT id FROM staff WHERE count(*) > 1
SELECT sum(sum(id)) FROM staff
SELECT count(*) FROM staff GROUP BY 1
SELECT id FROM staff GROUP BY 2
SELECT id FROM staff ORDER BY 0
SELECT id FROM staff ORDER BY 'x'
SELECT id AS a, pay AS a FROM staff ORDER BY a
SELECT DISTINCT id FROM staff ORDER BY pay
SELECT DISTINCT ON (pay) id FROM staff ORDER BY id
SELECT id FROM staff WHERE rank() OVER () = 1
SELECT rank() FROM staff
SELECT rank() OVER w FROM staff
SELECT id FROM staff LIMIT -1
SELECT id FROM staff OFFSET -1
SELECT id, name FROM dept UNION SELECT id FROM staff
SELECT id FROM dept UNION SELECT name FROM staff
VALUES (1), (1, 2)
SELECT * FROM dept d (a, b, c, d, e)
SELECT 1::nothing
SELECT CASE WHEN 1 THEN 2
SELECT 1 +
SELEC 1
-- A float's 0 and -0 tie.
SELECT id, rate FROM staff ORDER BY rate, id
SELECT id FROM staff ORDER BY rate::float4 * 0 DESC NULLS LAST, id DESC LIMIT 4
SELECT id, rank() OVER (ORDER BY rate), count(*) OVER (PARTITION BY rate), sum(pay) OVER (ORDER BY rate DESC) FROM staff ORDER BY id
SELECT id, count(*) OVER (ORDER BY rate RANGE BETWEEN 1 PRECEDING AND CURRENT ROW) FROM staff WHERE id <> 4 ORDER BY id
SELECT DISTINCT ON (rate) id FROM staff ORDER BY rate, id
SELECT array_agg(id ORDER BY rate, id), string_agg(name, ',' ORDER BY rate, id) FROM staff
SELECT array_agg(DISTINCT rate ORDER BY rate) FROM staff WHERE id <> 3
SELECT count(DISTINCT rate), percentile_disc(0.7) WITHIN GROUP (ORDER BY rate) FROM staff

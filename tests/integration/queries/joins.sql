SELECT s.id, d.name FROM staff s JOIN dept d ON d.id = s.dept_id
SELECT s.id, d.id FROM staff s LEFT JOIN dept d ON d.id = s.dept_id AND s.pay > 200 AND d.budget > 300
SELECT s.id, d.id FROM staff s RIGHT JOIN dept d ON d.id = s.dept_id WHERE s.pay IS NULL
SELECT s.id, d.id FROM staff s FULL JOIN dept d ON d.id = s.dept_id AND s.pay > 0
SELECT s.id, d.id FROM staff s LEFT JOIN dept d ON false
SELECT s.id, d.id FROM staff s LEFT JOIN dept d ON d.budget > s.pay
SELECT s.id, d.one FROM staff s LEFT JOIN (SELECT id, 1 AS one FROM dept) d ON d.id = s.dept_id
SELECT * FROM dept JOIN staff USING (id)
SELECT * FROM dept LEFT JOIN staff USING (name, id)
SELECT id, dept.id, staff.id FROM dept RIGHT JOIN staff USING (id)
SELECT * FROM dept FULL JOIN (SELECT id + 3::bigint AS id, pay FROM staff) s USING (id)
SELECT * FROM dept NATURAL JOIN (SELECT id, pay FROM staff) s
SELECT id, count(*) FROM dept JOIN staff USING (id) GROUP BY id
SELECT j.id, j.pay FROM (dept JOIN (SELECT id, pay FROM staff) s USING (id)) j
SELECT a.id, b.id, c.id FROM dept a LEFT JOIN (dept b JOIN dept c ON c.parent = b.id) ON b.parent = a.id
SELECT a.id, b.id, c.id FROM dept a LEFT JOIN dept b JOIN dept c ON c.parent = b.id ON b.parent = a.id
SELECT a.id, b.id, c.id FROM dept a, dept b RIGHT JOIN dept c ON c.parent = b.id WHERE a.id = 1
SELECT count(*) FROM dept CROSS JOIN staff
SELECT a.id, b.id FROM staff a JOIN staff b ON a.pay IS NOT DISTINCT FROM b.pay AND a.id <= b.id
SELECT a.id, b.id FROM staff a JOIN staff b ON a.shift = b.shift AND a.id < b.id
SELECT a.id, b.id FROM staff a JOIN staff b ON a.rate = b.rate AND a.id < b.id
-- Functions in FROM, and LATERAL.
SELECT * FROM generate_series(1, 3)
SELECT n, g.n FROM generate_series(5, 1, -2) g (n)
SELECT * FROM unnest(ARRAY['a', 'b'], ARRAY[1]) WITH ORDINALITY
SELECT * FROM upper('a') shout, abs(-1) WITH ORDINALITY
SELECT id, tag FROM staff, unnest(tags) tag
SELECT id, tag, n FROM staff LEFT JOIN LATERAL unnest(tags) WITH ORDINALITY t (tag, n) ON true
SELECT id, tag FROM staff LEFT JOIN LATERAL unnest(tags) tag ON tag > id
SELECT id, unnest(tags), generate_series(1, id % 3) FROM staff
SELECT id, double FROM staff, LATERAL (SELECT pay * 2 AS double) d WHERE double > 300
SELECT id, one FROM staff LEFT JOIN LATERAL (SELECT 1 AS one WHERE pay > 200) d ON true
SELECT d.id, s.id FROM dept d, LATERAL (SELECT id FROM staff WHERE dept_id = d.id) s
SELECT d.id, s.* FROM dept d, LATERAL (SELECT count(*), sum(pay) + d.id AS total FROM staff WHERE dept_id = d.id) s
SELECT d.id, s.id FROM dept d LEFT JOIN LATERAL (SELECT id FROM staff WHERE dept_id = d.id ORDER BY id DESC LIMIT 2) s ON true
SELECT d.id, s.* FROM dept d LEFT JOIN LATERAL (SELECT id, pay + d.id AS n FROM staff WHERE id > d.id ORDER BY id LIMIT 2) s ON s.n > d.budget
SELECT d.id, s.* FROM dept d JOIN LATERAL (SELECT pay, count(*) FROM staff WHERE dept_id = d.id GROUP BY pay) s ON s.count > 1
SELECT * FROM dept d, (SELECT d.id) s
-- Subqueries.
SELECT id FROM dept d WHERE EXISTS (SELECT 1 FROM staff WHERE dept_id = d.id AND pay > d.budget)
SELECT id FROM dept d WHERE NOT EXISTS (SELECT 1 / 0 FROM staff WHERE dept_id = d.id ORDER BY id LIMIT 1)
SELECT id FROM dept d WHERE EXISTS (SELECT count(*) FROM staff WHERE dept_id = d.id)
SELECT id FROM dept d WHERE EXISTS (SELECT FROM staff WHERE dept_id = d.id GROUP BY pay HAVING count(*) > 1)
SELECT id FROM dept d WHERE NOT EXISTS (SELECT FROM staff WHERE d.id > 3)
SELECT id FROM dept d WHERE id = 5 OR EXISTS (SELECT FROM staff WHERE dept_id = d.id AND pay < 100)
SELECT id, EXISTS (SELECT FROM staff WHERE dept_id = d.id), EXISTS (SELECT FROM staff WHERE pay < d.budget) FROM dept d
SELECT id, EXISTS (SELECT FROM staff WHERE d.id > 3) FROM dept d
SELECT id FROM dept WHERE id IN (SELECT dept_id FROM staff)
SELECT id FROM dept WHERE id NOT IN (SELECT dept_id FROM staff)
SELECT id FROM dept WHERE id > 1 AND parent NOT IN (SELECT dept_id FROM staff WHERE dept_id > 1)
SELECT id FROM dept WHERE parent NOT IN (SELECT dept_id FROM staff WHERE id < 0)
SELECT id FROM dept d WHERE parent NOT IN (SELECT dept_id FROM staff WHERE id > d.id + 3)
SELECT id FROM dept WHERE (id, parent) NOT IN (SELECT id, dept_id FROM staff)
SELECT id FROM staff WHERE (dept_id, pay) IN (SELECT dept_id, max(pay) FROM staff GROUP BY dept_id)
SELECT id, id IN (SELECT dept_id FROM staff), parent IN (SELECT id FROM staff), parent IN (SELECT id FROM staff WHERE false) FROM dept
SELECT id, (id, parent) IN (SELECT id, dept_id FROM staff), parent NOT IN (SELECT dept_id FROM staff WHERE id = d.id) FROM dept d
SELECT 9 IN (SELECT dept_id FROM staff), 8 NOT IN (SELECT dept_id FROM staff), NULL IN (SELECT id FROM dept), 1.0 IN (SELECT id FROM dept)
SELECT id, budget > ALL (SELECT pay FROM staff WHERE dept_id = d.id), budget < ANY (SELECT pay FROM staff), id <> ALL (SELECT parent FROM dept) FROM dept d
SELECT id FROM staff WHERE pay > (SELECT avg(pay) FROM staff) OR id = ANY (SELECT max(id) FROM staff)
SELECT id FROM staff s WHERE pay = (SELECT max(pay) FROM staff WHERE dept_id = s.dept_id)
SELECT id, (SELECT count(*) FROM staff WHERE dept_id = d.id), (SELECT coalesce(sum(pay), -1) + d.id FROM staff WHERE dept_id = d.id) FROM dept d
SELECT id FROM dept d WHERE (SELECT count(*) FROM staff WHERE dept_id = d.id) = 0
SELECT id, (SELECT count(*) FROM staff WHERE dept_id = d.id HAVING count(*) < 2) FROM dept d
SELECT id, (SELECT count(*) FROM staff WHERE id < d.id), (SELECT count(*) FROM staff WHERE d.parent = 1) FROM dept d
SELECT id, (SELECT string_agg(name, '' ORDER BY id) FROM staff WHERE dept_id = d.id), (SELECT json_agg(id ORDER BY id) FROM staff WHERE dept_id = d.id) FROM dept d
SELECT id, (SELECT name FROM dept WHERE id = s.dept_id), (SELECT budget > 1 FROM dept WHERE id = s.dept_id), (SELECT s.pay + 1) FROM staff s
SELECT id, (SELECT name FROM staff WHERE dept_id = d.id ORDER BY pay DESC, id LIMIT 1 OFFSET 1) FROM dept d
SELECT id, (SELECT name FROM staff WHERE dept_id = d.id) FROM dept d
SELECT id, (SELECT name FROM staff WHERE dept_id = d.id) FROM dept d WHERE id IN (1, 4)
SELECT id, CASE WHEN id = 1 THEN (SELECT name FROM staff WHERE dept_id = d.id) END FROM dept d
SELECT CASE WHEN id < 0 THEN (SELECT id FROM staff) END FROM dept
SELECT (SELECT id FROM staff)
SELECT (SELECT id, name FROM dept)
SELECT id, ARRAY(SELECT id FROM staff WHERE dept_id = d.id ORDER BY id DESC) FROM dept d
SELECT id, ARRAY(SELECT dept_id FROM staff WHERE id = d.id + 3), ARRAY(SELECT nullif(id, 2)::text FROM staff WHERE dept_id = d.id ORDER BY -id) FROM dept d
SELECT id, ARRAY(SELECT id FROM staff WHERE dept_id = d.id ORDER BY id DESC LIMIT 2), ARRAY(SELECT id FROM staff WHERE dept_id = d.id ORDER BY id + d.id) FROM dept d
SELECT id, 2 > ALL (SELECT nullif(id, 1) FROM staff WHERE dept_id = d.id), ARRAY(SELECT DISTINCT id / 2 FROM staff WHERE dept_id = d.id ORDER BY 1 DESC) FROM dept d
SELECT id AS table FROM dept
SELECT id, (SELECT max(id) FROM staff s WHERE EXISTS (SELECT FROM dept e WHERE e.id = s.dept_id AND e.parent = d.id)) FROM dept d
SELECT id, (SELECT (SELECT d.id + s.id) FROM staff s WHERE s.id = 1) FROM dept d
SELECT id, (SELECT count(*) FROM (SELECT id FROM staff WHERE dept_id = d.id UNION SELECT d.parent) u) FROM dept d
SELECT dept_id, (SELECT name FROM dept WHERE id = s.dept_id), count(*) FROM staff s GROUP BY dept_id
SELECT dept_id, (SELECT name FROM dept WHERE id = s.pay) FROM staff s GROUP BY dept_id
SELECT dept_id FROM staff s GROUP BY dept_id HAVING sum(pay) > (SELECT budget FROM dept WHERE id = s.dept_id) OR count(*) IN (SELECT 2)
SELECT (SELECT name FROM dept WHERE id = s.dept_id), sum((SELECT budget FROM dept WHERE id = s.dept_id)) FROM staff s GROUP BY 1
SELECT id FROM staff s ORDER BY (SELECT budget FROM dept WHERE id = s.dept_id), id
SELECT d.id, s.id FROM dept d LEFT JOIN staff s ON s.id = (SELECT min(id) FROM staff WHERE dept_id = d.id)
SELECT d.id, s.id FROM dept d JOIN staff s ON s.dept_id = d.id AND s.pay IN (SELECT max(pay) FROM staff WHERE dept_id = d.id)
-- WITH.
WITH a AS (SELECT id FROM dept), b (n) AS (SELECT id + 1 FROM a) SELECT * FROM a JOIN b ON n = id
WITH dept AS (SELECT id * 10 AS id FROM dept) SELECT * FROM dept, (WITH dept AS (SELECT 0 AS n) SELECT * FROM dept) inside
WITH dice AS (SELECT id, random() AS r FROM staff) SELECT count(*) FROM dice a JOIN dice b USING (id, r)
WITH kept AS MATERIALIZED (SELECT id, tags FROM staff) SELECT * FROM kept WHERE id IN (SELECT id + 5 FROM kept)
SELECT id, (WITH own AS (SELECT pay FROM staff WHERE dept_id = d.id) SELECT (SELECT sum(pay) FROM own)) FROM dept d
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50) SELECT sum(i) FROM n
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT * FROM n LIMIT 3
WITH RECURSIVE n (i, x) AS (SELECT 1, 2 UNION ALL SELECT i + 1, x * i FROM n WHERE i < 5) SELECT x FROM n WHERE i > 3
WITH RECURSIVE ring (i) AS (SELECT 0 UNION SELECT (i + 2) % 5 FROM ring) SELECT * FROM ring
WITH RECURSIVE tree AS (SELECT id, 0 AS depth, name::text AS path FROM dept WHERE parent IS NULL UNION ALL SELECT d.id, depth + 1, path || '/' || d.name FROM dept d JOIN tree t ON d.parent = t.id) SELECT * FROM tree
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT * FROM n a, n b
WITH RECURSIVE plain AS (SELECT 1 AS n UNION SELECT 2) SELECT * FROM plain
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 0.5 FROM n WHERE i < 3) SELECT * FROM n
WITH a AS (SELECT 1), a AS (SELECT 2) SELECT * FROM a

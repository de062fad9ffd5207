CREATE TABLE t (id serial PRIMARY KEY, word varchar(5) NOT NULL DEFAULT 'x', price numeric(6,2), small smallint)
INSERT INTO t DEFAULT VALUES
INSERT INTO t (word, price) VALUES ('abc      ', 1.005), (DEFAULT, 2)
INSERT INTO t (word, small) SELECT 12, 1.6
INSERT INTO t (id, word) VALUES (-10, 'fits'), (-11, 'too long')
INSERT INTO t (id, price) VALUES (-10, 10000)
INSERT INTO t (id, small) VALUES (-10, 40000)
INSERT INTO t (id, small) VALUES (-10, '1'::text)
INSERT INTO t (id, word) VALUES (-10, NULL)
INSERT INTO t (id) VALUES (NULL)
INSERT INTO t (id) VALUES (-10), (1)
INSERT INTO t (id, id) VALUES (-10, 10)
INSERT INTO t (id) VALUES (-10, 10)
UPDATE t SET id = nullif(id, 4)
UPDATE t SET word = word || 'zzz'
UPDATE t SET small = 10 / (id - 3)
UPDATE t SET id = 1
UPDATE t x SET price = (SELECT max(id) FROM t), word = DEFAULT WHERE x.id = 4
SELECT * FROM t ORDER BY id
CREATE TABLE k (a int, b text, v int UNIQUE, PRIMARY KEY (a, b))
INSERT INTO k VALUES (1, 'a', NULL), (1, 'b', NULL), (2, 'a', 1)
INSERT INTO k VALUES (3, 'a', 1)
INSERT INTO k VALUES (3, NULL, 3)
WITH x AS (SELECT a + 100 AS a, b FROM k) INSERT INTO k SELECT * FROM x
CREATE TABLE s AS SELECT * FROM (VALUES (1, 'a', 10), (1, 'b', 11), (50, 'n', 12)) given (a, b, v)
UPDATE k SET v = s.v FROM s WHERE s.a = k.a AND s.b = k.b
UPDATE k SET v = other.v + 100 FROM k other WHERE other.a = k.a AND other.b = k.b
DELETE FROM k USING s WHERE s.a + 100 = k.a AND k.b = 'b'
SELECT * FROM k ORDER BY a, b
MERGE INTO k USING s ON k.a = s.a WHEN MATCHED THEN UPDATE SET v = NULL
MERGE INTO k USING s ON k.a = s.a AND k.b = s.b WHEN MATCHED AND s.v = 10 THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT VALUES (s.a, s.b, s.v)
MERGE INTO k USING s JOIN t ON t.id = s.a ON k.a = s.a AND k.b = s.b WHEN MATCHED THEN DO NOTHING WHEN NOT MATCHED THEN INSERT (a, b) VALUES (s.a, t.word)
SELECT * FROM k ORDER BY a, b
INSERT INTO k VALUES (2, 'a', 0), (3, 'a', 11), (4, 'a', 4), (5, 'a', 4), (5, 'a', 5), (6, 'a', NULL), (7, 'a', NULL) ON CONFLICT DO NOTHING
INSERT INTO k VALUES (8, 'a', 4) ON CONFLICT (b, a) DO NOTHING
INSERT INTO k VALUES (8, 'a', 8) ON CONFLICT (a) DO NOTHING
INSERT INTO k AS old VALUES (4, 'a', 40), (5, 'a', 50), (9, 'a', 90) ON CONFLICT (a, b) DO UPDATE SET v = old.v + excluded.v WHERE old.v = 4
INSERT INTO k SELECT 20, 'z', 44 ON CONFLICT ON CONSTRAINT k_v_key DO UPDATE SET b = excluded.b
INSERT INTO k VALUES (5, 'a', 1), (5, 'a', 2) ON CONFLICT (a, b) DO UPDATE SET v = excluded.v
SELECT * FROM k ORDER BY a, b
ALTER TABLE s ADD COLUMN n int NOT NULL
ALTER TABLE s ADD COLUMN n int DEFAULT 7 UNIQUE
ALTER TABLE s ADD COLUMN n int NOT NULL DEFAULT 7, ADD COLUMN note text, DROP COLUMN b
ALTER TABLE s ADD COLUMN n int
ALTER TABLE s DROP COLUMN v, ADD COLUMN v date
ALTER TABLE t DROP COLUMN price
INSERT INTO t (word) VALUES ('next')
SELECT * FROM s ORDER BY a
SELECT * FROM t ORDER BY id
SELECT * INTO TEMP copied FROM k
TRUNCATE t, k RESTART IDENTITY
INSERT INTO t (small) SELECT count(*) FROM copied
SELECT * FROM t
CREATE TABLE frame (index bigint, "like" text)
CREATE INDEX ix_frame_index ON frame (index)
ALTER TABLE s ALTER COLUMN note SET NOT NULL
UPDATE s SET (note, n) = ('set', DEFAULT), a = a + 1
UPDATE s SET (note, n) = ('set', 1, 2)
ALTER TABLE s ALTER COLUMN note SET NOT NULL, ALTER COLUMN n DROP NOT NULL
UPDATE s SET note = NULL
UPDATE s SET n = NULL WHERE a = 2
ALTER TABLE k ALTER COLUMN a DROP NOT NULL
SELECT * FROM s ORDER BY a

-- What the manual's examples take for granted: at the three databases, and then in linkwire for each page.

-- archive
CREATE SCHEMA dbo;
CREATE TABLE dbo.old_orders (id int);
CREATE TABLE dbo."Old Lines" (id int);

-- sales
CREATE SCHEMA dbo;
ALTER DATABASE sales SET search_path = dbo;
CREATE TABLE dbo.orders (
    id int PRIMARY KEY, customer int, kind text, status varchar(10), total numeric(12,2), placed date, updated_at timestamp
);
INSERT INTO dbo.orders VALUES (7, 7, 'web', 'open', 120, '2024-03-01', '2024-03-01 10:00');
CREATE TABLE dbo.customers (id int PRIMARY KEY, name text, country text);
INSERT INTO dbo.customers VALUES (7, 'Acme', 'NO');
CREATE TABLE dbo.stock (sku varchar(20), qty int);

-- shop
CREATE TABLE orders (id int PRIMARY KEY, kind text, state text, total decimal(12,2), placed datetime);
CREATE TABLE `Order Lines` (order_id int, `Unit Price` decimal(12,2));
CREATE TABLE notes (id int, body text);
CREATE PROCEDURE close_day(day date, clerk int) DELETE FROM notes;

-- remote-writes.md
CREATE TABLE staged AS SELECT 1 AS id, 'a' AS body;
CREATE TABLE overdue AS SELECT 1 AS id;

-- security.md
CREATE SCHEMA erp;
CREATE VIEW orders AS SELECT 1;
CREATE VIEW recent AS SELECT 1;

-- sql.md
CREATE VIEW orders AS SELECT * FROM erp.sales.dbo.orders;

-- tables.md
CREATE TABLE stage (id bigint NOT NULL, day date, amount money)
WITH (DISTRIBUTION = HASH(id), PARTITION (day RANGE RIGHT FOR VALUES ('2024-02-01', '2024-03-01')));

-- architecture.md
CREATE TABLE stock (sku text PRIMARY KEY, qty int);

-- procedures.md
CREATE ROLE etl;
CREATE TABLE daily (day date, total money);

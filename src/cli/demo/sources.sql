-- The demo's two SQLite sources. With a write-ahead log, readers and the writer do not wait for each other.
PRAGMA shop.journal_mode = WAL;
PRAGMA shop.synchronous = OFF;
PRAGMA depot.journal_mode = WAL;
PRAGMA depot.synchronous = OFF;

CREATE TABLE shop.customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE shop.orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL,
    status TEXT NOT NULL,
    total DECIMAL(10, 2) NOT NULL,
    updated_at TIMESTAMP NOT NULL
);
CREATE INDEX shop.orders_updated_at ON orders (updated_at);
CREATE INDEX shop.orders_status ON orders (status);
CREATE TABLE depot.shipments (order_id INTEGER PRIMARY KEY, carrier TEXT NOT NULL, shipped_at TIMESTAMP NOT NULL);

INSERT INTO customers (name, country) VALUES
    ('Amara Okafor', 'Nigeria'), ('Björn Lind', 'Sweden'), ('Chen Wei', 'China'), ('Dalia Haddad', 'Jordan'),
    ('Emeka Eze', 'Nigeria'), ('Freja Holm', 'Sweden'), ('Gita Rao', 'India'), ('Hugo Marín', 'Spain');

WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < 5000)
INSERT INTO orders
SELECT n, 1 + abs(random() % 8), CASE WHEN n > 4980 THEN 'new' WHEN n > 4950 THEN 'paid' ELSE 'shipped' END,
       (500 + abs(random() % 25000)) / 100.0, datetime('now', (n - 5001) || ' minutes')
FROM numbers;

INSERT INTO shipments
SELECT id, CASE id % 3 WHEN 0 THEN 'Air' WHEN 1 THEN 'Rail' ELSE 'Road' END, updated_at FROM orders WHERE status = 'shipped';

-- One step of the demo's business: an order comes in, and perhaps one is paid and one is shipped.
INSERT INTO orders (customer_id, status, total, updated_at)
VALUES (1 + abs(random() % 8), 'new', (500 + abs(random() % 25000)) / 100.0, datetime('now'));

UPDATE orders SET status = 'paid', updated_at = datetime('now')
WHERE id = (SELECT min(id) FROM orders WHERE status = 'new') AND random() % 8 <> 0;

INSERT INTO shipments
SELECT id, CASE id % 3 WHEN 0 THEN 'Air' WHEN 1 THEN 'Rail' ELSE 'Road' END, datetime('now') FROM orders
WHERE id = (SELECT min(id) FROM orders WHERE status = 'paid') AND random() % 4 <> 0;

UPDATE orders SET status = 'shipped', updated_at = datetime('now')
WHERE status = 'paid' AND id IN (SELECT order_id FROM shipments);

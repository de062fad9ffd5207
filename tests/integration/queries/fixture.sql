CREATE TABLE dept (id int PRIMARY KEY, name varchar(20), parent int, budget numeric(10,2));
INSERT INTO dept VALUES
    (1, 'board', NULL, 1000.00), (2, 'Sales', 1, 250.50), (3, 'sales', 1, NULL), (4, 'labs', 2, 0), (5, NULL, 4, 12.25);

CREATE TABLE staff (
    id int PRIMARY KEY, dept_id int, name text, pay int, rate float8, hired date, shift interval, tags int[], "Nick" text
);
INSERT INTO staff VALUES
    (1, 1, 'Ada', 900, 1.5, '2020-01-31', '1 day', '{1,2}', 'z'),
    (2, 2, 'bo', 300, 0, '2021-06-01', '24 hours', '{}', 'y'),
    (3, 2, 'Cy', 300, '-0', '2021-06-02', '8 hours', NULL, 'x'),
    (4, 2, 'di', NULL, 'NaN', NULL, NULL, '{3,NULL}', 'w'),
    (5, 3, 'Ed', 0, 2.25, '2022-12-31', '8 hours', '{2}', NULL),
    (6, NULL, NULL, 450, NULL, '2023-03-15', '1 mon', '{5,5,1}', 'v'),
    (7, 9, 'bo', 120, 1.5, '2021-06-01', '30 days', '{4}', 'u'),
    (8, 3, 'Flo', 2, -7, '2024-02-29', '0', '{2,9}', 't');

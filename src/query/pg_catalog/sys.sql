-- The views of SQL Server in which scripts look before they create something. Tools are not shown them.
-- As there, the schema public is called dbo.

CREATE TABLE sys.schemas (name text, schema_id int8) AS
SELECT schema_name(oid) AS name, oid AS schema_id FROM pg_namespace;

CREATE TABLE sys.objects (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT relname::text AS name, oid AS object_id, relnamespace AS schema_id,
    CASE relkind WHEN 'r' THEN 'U' ELSE 'V' END AS type,
    CASE relkind WHEN 'r' THEN 'USER_TABLE' ELSE 'VIEW' END AS type_desc
FROM pg_class WHERE relkind <> 'i' AND object_name(oid) IS NOT NULL
UNION ALL
SELECT proname::text, oid, pronamespace, 'P', 'SQL_STORED_PROCEDURE' FROM pg_proc WHERE prokind = 'p';

CREATE TABLE sys.tables (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT * FROM sys.objects WHERE type = 'U';

CREATE TABLE sys.views (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT * FROM sys.objects WHERE type = 'V';

CREATE TABLE sys.procedures (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT * FROM sys.objects WHERE type = 'P';

CREATE TABLE sys.columns (object_id int8, name text, column_id int4, is_nullable bool, is_identity bool) AS
SELECT attrelid AS object_id, attname AS name, attnum AS column_id, NOT attnotnull AS is_nullable,
    attidentity <> '' AS is_identity
FROM pg_attribute WHERE object_name(attrelid) IS NOT NULL;

CREATE TABLE sys.indexes (object_id int8, name text, is_unique bool, is_primary_key bool) AS
SELECT indrelid AS object_id, relname AS name, indisunique AS is_unique, indisprimary AS is_primary_key
FROM pg_index JOIN pg_class c ON c.oid = indexrelid;

CREATE TABLE sys.servers (server_id int8, name text, product text, is_linked bool) AS
SELECT s.oid AS server_id, srvname AS name, fdwname AS product, true AS is_linked
FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw;

CREATE TABLE sys.filegroups (name text, type text, is_default bool) AS
SELECT 'PRIMARY' AS name, 'FG' AS type, true AS is_default;

-- The views of SQL Server in which scripts look before they create something. Tools are not shown them.
-- As there, the schema public is called dbo.

CREATE TABLE sys.schemas (name text, schema_id int8) AS
SELECT schema_name(oid) AS name, oid AS schema_id FROM pg_namespace;

-- It also has the jobs, types, and partition functions and schemes, whose type is empty.
CREATE TABLE sys.all_objects (
    name text, object_id int8, schema_id int8, parent_object_id int8, type text, type_desc text, is_disabled bool
);

CREATE TABLE sys.objects (
    name text, object_id int8, schema_id int8, parent_object_id int8, type text, type_desc text, is_ms_shipped bool
) AS
SELECT *, false AS is_ms_shipped FROM sys.all_objects WHERE type <> '';

CREATE TABLE sys.sysobjects (name text, id int8, xtype text, type text, uid int8, parent_obj int8, sysstat int4) AS
SELECT name, object_id AS id, type AS xtype, CASE WHEN type IN ('PK', 'UQ') THEN 'K' ELSE type END AS type,
    schema_id AS uid, parent_object_id AS parent_obj,
    CASE type WHEN 'V' THEN 2 WHEN 'U' THEN 3 WHEN 'P' THEN 4 ELSE 0 END AS sysstat
FROM sys.objects;

CREATE TABLE sys.databases (name text, database_id int8);

CREATE TABLE sys.sysdatabases (name text, dbid int8) AS
SELECT name, database_id AS dbid FROM sys.databases;

CREATE TABLE sys.extended_properties (class int4, major_id int8, minor_id int4, name text, value text);

CREATE TABLE sys.foreign_keys (name text, object_id int8, schema_id int8, parent_object_id int8, is_disabled bool) AS
SELECT * FROM sys.all_objects WHERE type = 'F';

CREATE TABLE sys.check_constraints (name text, object_id int8, schema_id int8, parent_object_id int8, is_disabled bool) AS
SELECT * FROM sys.all_objects WHERE type = 'C';

CREATE TABLE sys.default_constraints (name text, object_id int8, schema_id int8, parent_object_id int8) AS
SELECT * FROM sys.all_objects WHERE type = 'D';

CREATE TABLE sys.key_constraints (name text, object_id int8, schema_id int8, parent_object_id int8, type text) AS
SELECT * FROM sys.all_objects WHERE type IN ('PK', 'UQ');

CREATE TABLE sys.sequences (name text, object_id int8, schema_id int8, parent_object_id int8) AS
SELECT * FROM sys.all_objects WHERE type = 'SO';

CREATE TABLE sys.synonyms (name text, object_id int8, schema_id int8, parent_object_id int8) AS
SELECT * FROM sys.all_objects WHERE type = 'SN';

CREATE TABLE sys.types (name text, user_type_id int8, schema_id int8, is_user_defined bool) AS
SELECT *, object_id AS user_type_id, true AS is_user_defined FROM sys.all_objects WHERE type_desc = 'type';

CREATE TABLE sys.partition_functions (name text, function_id int8) AS
SELECT name, object_id AS function_id FROM sys.all_objects WHERE type_desc = 'partition function';

CREATE TABLE sys.partition_schemes (name text, data_space_id int8) AS
SELECT name, object_id AS data_space_id FROM sys.all_objects WHERE type_desc = 'partition scheme';

CREATE TABLE sys.syscolumns (name text, id int8, colid int4) AS
SELECT name, object_id AS id, column_id AS colid FROM sys.columns;

CREATE TABLE sys.sysindexes (name text, id int8) AS
SELECT name, object_id AS id FROM sys.indexes;

CREATE TABLE sys.tables (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT * FROM sys.objects WHERE type = 'U';

CREATE TABLE sys.views (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT * FROM sys.objects WHERE type = 'V';

CREATE TABLE sys.procedures (name text, object_id int8, schema_id int8, type text, type_desc text) AS
SELECT * FROM sys.objects WHERE type = 'P';

CREATE TABLE sys.columns (object_id int8, name text, column_id int4, is_nullable bool, is_identity bool, is_computed bool) AS
SELECT attrelid AS object_id, attname AS name, attnum AS column_id, NOT attnotnull AS is_nullable,
    attidentity <> '' AS is_identity, attgenerated <> '' AS is_computed
FROM pg_attribute WHERE object_name(attrelid) IS NOT NULL;

CREATE TABLE sys.identity_columns (object_id int8, name text, column_id int4) AS
SELECT * FROM sys.columns WHERE is_identity;

CREATE TABLE sys.indexes (object_id int8, name text, is_unique bool, is_primary_key bool) AS
SELECT indrelid AS object_id, relname AS name, indisunique AS is_unique, indisprimary AS is_primary_key
FROM pg_index JOIN pg_class c ON c.oid = indexrelid;

CREATE TABLE sys.servers (server_id int8, name text, product text, is_linked bool) AS
SELECT s.oid AS server_id, srvname AS name, fdwname AS product, true AS is_linked
FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw;

CREATE TABLE sys.filegroups (name text, type text, is_default bool) AS
SELECT 'PRIMARY' AS name, 'FG' AS type, true AS is_default;

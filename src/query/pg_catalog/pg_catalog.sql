-- The tables of pg_catalog, with PostgreSQL 15's columns and OIDs. rows.rs fills those without a query.
-- A column that nothing fills is NULL, or if NOT NULL, its type's zero.

CREATE TABLE pg_namespace (
    oid oid NOT NULL, nspname name NOT NULL, nspowner oid NOT NULL, nspacl text[]
) WITH (oid = 2615);

CREATE TABLE pg_class (
    oid oid NOT NULL, relname name NOT NULL, relnamespace oid NOT NULL, reltype oid NOT NULL,
    reloftype oid NOT NULL, relowner oid NOT NULL, relam oid NOT NULL, relfilenode oid NOT NULL,
    reltablespace oid NOT NULL, relpages int4 NOT NULL, reltuples float4 NOT NULL, relallvisible int4 NOT NULL,
    reltoastrelid oid NOT NULL, relhasindex bool NOT NULL, relisshared bool NOT NULL,
    relpersistence "char" NOT NULL, relkind "char" NOT NULL, relnatts int2 NOT NULL, relchecks int2 NOT NULL,
    relhasrules bool NOT NULL, relhastriggers bool NOT NULL, relhassubclass bool NOT NULL,
    relrowsecurity bool NOT NULL, relforcerowsecurity bool NOT NULL, relispopulated bool NOT NULL,
    relreplident "char" NOT NULL, relispartition bool NOT NULL, relrewrite oid NOT NULL, relfrozenxid oid NOT NULL,
    relminmxid oid NOT NULL, relacl text[], reloptions text[], relpartbound text
) WITH (oid = 1259);

CREATE TABLE pg_attribute (
    attrelid oid NOT NULL, attname name NOT NULL, atttypid oid NOT NULL, attstattarget int4 NOT NULL,
    attlen int2 NOT NULL, attnum int2 NOT NULL, attndims int4 NOT NULL, attcacheoff int4 NOT NULL,
    atttypmod int4 NOT NULL, attbyval bool NOT NULL, attalign "char" NOT NULL, attstorage "char" NOT NULL,
    attcompression "char" NOT NULL, attnotnull bool NOT NULL, atthasdef bool NOT NULL, atthasmissing bool NOT NULL,
    attidentity "char" NOT NULL, attgenerated "char" NOT NULL, attisdropped bool NOT NULL, attislocal bool NOT NULL,
    attinhcount int4 NOT NULL, attcollation oid NOT NULL, attacl text[], attoptions text[], attfdwoptions text[],
    attmissingval text[]
) WITH (oid = 1249);

CREATE TABLE pg_attrdef (
    oid oid NOT NULL, adrelid oid NOT NULL, adnum int2 NOT NULL, adbin text NOT NULL
) WITH (oid = 2604);

CREATE TABLE pg_index (
    indexrelid oid NOT NULL, indrelid oid NOT NULL, indnatts int2 NOT NULL, indnkeyatts int2 NOT NULL,
    indisunique bool NOT NULL, indnullsnotdistinct bool NOT NULL, indisprimary bool NOT NULL,
    indisexclusion bool NOT NULL, indimmediate bool NOT NULL, indisclustered bool NOT NULL,
    indisvalid bool NOT NULL, indcheckxmin bool NOT NULL, indisready bool NOT NULL, indislive bool NOT NULL,
    indisreplident bool NOT NULL, indkey int2vector NOT NULL, indcollation oidvector NOT NULL,
    indclass oidvector NOT NULL, indoption int2vector NOT NULL, indexprs text, indpred text
) WITH (oid = 2610);

CREATE TABLE pg_constraint (
    oid oid NOT NULL, conname name NOT NULL, connamespace oid NOT NULL, contype "char" NOT NULL,
    condeferrable bool NOT NULL, condeferred bool NOT NULL, convalidated bool NOT NULL, conrelid oid NOT NULL,
    contypid oid NOT NULL, conindid oid NOT NULL, conparentid oid NOT NULL, confrelid oid NOT NULL,
    confupdtype "char" NOT NULL, confdeltype "char" NOT NULL, confmatchtype "char" NOT NULL,
    conislocal bool NOT NULL, coninhcount int4 NOT NULL, connoinherit bool NOT NULL, conkey int2[], confkey int2[],
    conpfeqop oid[], conppeqop oid[], conffeqop oid[], confdelsetcols int2[], conexclop oid[], conbin text
) WITH (oid = 2606);

CREATE TABLE pg_type (
    oid oid NOT NULL, typname name NOT NULL, typnamespace oid NOT NULL, typowner oid NOT NULL, typlen int2 NOT NULL,
    typbyval bool NOT NULL, typtype "char" NOT NULL, typcategory "char" NOT NULL, typispreferred bool NOT NULL,
    typisdefined bool NOT NULL, typdelim "char" NOT NULL, typrelid oid NOT NULL, typsubscript regproc NOT NULL,
    typelem oid NOT NULL, typarray oid NOT NULL, typinput regproc NOT NULL, typoutput regproc NOT NULL,
    typreceive regproc NOT NULL, typsend regproc NOT NULL, typmodin regproc NOT NULL, typmodout regproc NOT NULL,
    typanalyze regproc NOT NULL, typalign "char" NOT NULL, typstorage "char" NOT NULL, typnotnull bool NOT NULL,
    typbasetype oid NOT NULL, typtypmod int4 NOT NULL, typndims int4 NOT NULL, typcollation oid NOT NULL,
    typdefaultbin text, typdefault text, typacl text[]
) WITH (oid = 1247);

CREATE TABLE pg_proc (
    oid oid NOT NULL, proname name NOT NULL, pronamespace oid NOT NULL, proowner oid NOT NULL, prolang oid NOT NULL,
    procost float4 NOT NULL, prorows float4 NOT NULL, provariadic oid NOT NULL, prosupport regproc NOT NULL,
    prokind "char" NOT NULL, prosecdef bool NOT NULL, proleakproof bool NOT NULL, proisstrict bool NOT NULL,
    proretset bool NOT NULL, provolatile "char" NOT NULL, proparallel "char" NOT NULL, pronargs int2 NOT NULL,
    pronargdefaults int2 NOT NULL, prorettype oid NOT NULL, proargtypes oidvector NOT NULL, proallargtypes oid[],
    proargmodes "char"[], proargnames text[], proargdefaults text, protrftypes oid[], prosrc text NOT NULL,
    probin text, prosqlbody text, proconfig text[], proacl text[]
) WITH (oid = 1255);

CREATE TABLE pg_roles (
    rolname name, rolsuper bool, rolinherit bool, rolcreaterole bool, rolcreatedb bool, rolcanlogin bool,
    rolreplication bool, rolconnlimit int4, rolpassword text, rolvaliduntil timestamptz, rolbypassrls bool,
    rolconfig text[], oid oid
);

CREATE TABLE pg_auth_members (
    roleid oid NOT NULL, member oid NOT NULL, grantor oid NOT NULL, admin_option bool NOT NULL
) WITH (oid = 1261);

CREATE TABLE pg_user_mappings (umid oid, srvid oid, srvname name, umuser oid, usename name, umoptions text[]);

CREATE TABLE pg_settings (
    name text, setting text, unit text, category text, short_desc text, extra_desc text, context text, vartype text,
    source text, min_val text, max_val text, enumvals text[], boot_val text, reset_val text, sourcefile text,
    sourceline int4, pending_restart bool
);

CREATE TABLE pg_stat_activity (
    datid oid, datname name, pid int4, leader_pid int4, usesysid oid, usename name, application_name text,
    client_addr text, client_hostname text, client_port int4, backend_start timestamptz, xact_start timestamptz,
    query_start timestamptz, state_change timestamptz, wait_event_type text, wait_event text, state text,
    backend_xid oid, backend_xmin oid, query_id int8, query text, backend_type text
);

CREATE TABLE pg_prepared_statements (
    name text, statement text, prepare_time timestamptz, parameter_types regtype[], from_sql bool,
    generic_plans int8, custom_plans int8
);

CREATE TABLE pg_cursors (
    name text, statement text, is_holdable bool, is_binary bool, is_scrollable bool, creation_time timestamptz
);

CREATE TABLE pg_foreign_server (
    oid oid NOT NULL, srvname name NOT NULL, srvowner oid NOT NULL, srvfdw oid NOT NULL, srvtype text,
    srvversion text, srvacl text[], srvoptions text[]
) WITH (oid = 1417);

CREATE TABLE pg_foreign_data_wrapper (
    oid oid NOT NULL, fdwname name NOT NULL, fdwowner oid NOT NULL, fdwhandler oid NOT NULL,
    fdwvalidator oid NOT NULL, fdwacl text[], fdwoptions text[]
) WITH (oid = 2328);

CREATE TABLE pg_foreign_table (
    ftrelid oid NOT NULL, ftserver oid NOT NULL, ftoptions text[]
) WITH (oid = 3118);

CREATE TABLE pg_depend (
    classid oid NOT NULL, objid oid NOT NULL, objsubid int4 NOT NULL, refclassid oid NOT NULL,
    refobjid oid NOT NULL, refobjsubid int4 NOT NULL, deptype "char" NOT NULL
) WITH (oid = 2608);

CREATE TABLE pg_rewrite (
    oid oid NOT NULL, rulename name NOT NULL, ev_class oid NOT NULL, ev_type "char" NOT NULL,
    ev_enabled "char" NOT NULL, is_instead bool NOT NULL, ev_qual text NOT NULL, ev_action text NOT NULL
) WITH (oid = 2618);

CREATE TABLE pg_sequence (
    seqrelid oid NOT NULL, seqtypid oid NOT NULL, seqstart int8 NOT NULL, seqincrement int8 NOT NULL,
    seqmax int8 NOT NULL, seqmin int8 NOT NULL, seqcache int8 NOT NULL, seqcycle bool NOT NULL
) WITH (oid = 2224);

CREATE TABLE pg_extension (
    oid oid NOT NULL, extname name NOT NULL, extowner oid NOT NULL, extnamespace oid NOT NULL,
    extrelocatable bool NOT NULL, extversion text NOT NULL, extconfig oid[], extcondition text[]
) WITH (oid = 3079);

-- These have a query, whose columns fill those of the same name.

CREATE TABLE pg_database (
    oid oid NOT NULL, datname name NOT NULL, datdba oid NOT NULL, encoding int4 NOT NULL,
    datlocprovider "char" NOT NULL, datistemplate bool NOT NULL, datallowconn bool NOT NULL,
    datconnlimit int4 NOT NULL, datfrozenxid oid NOT NULL, datminmxid oid NOT NULL, dattablespace oid NOT NULL,
    datcollate text NOT NULL, datctype text NOT NULL, daticulocale text, datcollversion text, datacl text[]
) WITH (oid = 1262) AS
SELECT 5 AS oid, current_database() AS datname, (SELECT min(oid) FROM pg_roles WHERE rolsuper) AS datdba,
    6 AS encoding, 'c' AS datlocprovider, true AS datallowconn, -1 AS datconnlimit, 1663 AS dattablespace,
    'C.UTF-8' AS datcollate, 'C.UTF-8' AS datctype;

CREATE TABLE pg_group (groname name, grosysid oid, grolist oid[]) AS
SELECT rolname AS groname, oid AS grosysid, ARRAY(SELECT member FROM pg_auth_members WHERE roleid = r.oid) AS grolist
FROM pg_roles r WHERE NOT rolcanlogin;

CREATE TABLE pg_tablespace (
    oid oid NOT NULL, spcname name NOT NULL, spcowner oid NOT NULL, spcacl text[], spcoptions text[]
) WITH (oid = 1213) AS
SELECT 1663 AS oid, 'pg_default' AS spcname, datdba AS spcowner FROM pg_database;

CREATE TABLE pg_am (
    oid oid NOT NULL, amname name NOT NULL, amhandler regproc NOT NULL, amtype "char" NOT NULL
) WITH (oid = 2601) AS
SELECT * FROM (VALUES (2, 'heap', 't'), (403, 'btree', 'i'), (405, 'hash', 'i')) AS method (oid, amname, amtype);

CREATE TABLE pg_collation (
    oid oid NOT NULL, collname name NOT NULL, collnamespace oid NOT NULL, collowner oid NOT NULL,
    collprovider "char" NOT NULL, collisdeterministic bool NOT NULL, collencoding int4 NOT NULL, collcollate text,
    collctype text, colliculocale text, collversion text
) WITH (oid = 3456) AS
SELECT *, 11 AS collnamespace, (SELECT datdba FROM pg_database) AS collowner,
    true AS collisdeterministic, -1 AS collencoding
FROM (VALUES (100, 'default', 'd'), (950, 'C', 'c'), (951, 'POSIX', 'c')) AS known (oid, collname, collprovider);

CREATE TABLE pg_user (
    usename name, usesysid oid, usecreatedb bool, usesuper bool, userepl bool, usebypassrls bool, passwd text,
    valuntil timestamptz, useconfig text[]
) AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper, false AS userepl,
    false AS usebypassrls, rolpassword AS passwd
FROM pg_roles WHERE rolcanlogin;

CREATE TABLE pg_tables (
    schemaname name, tablename name, tableowner name, tablespace name, hasindexes bool, hasrules bool,
    hastriggers bool, rowsecurity bool
) AS
SELECT nspname AS schemaname, relname AS tablename, pg_get_userbyid(relowner) AS tableowner, relhasindex AS hasindexes,
    false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r';

CREATE TABLE pg_views (
    schemaname name, viewname name, viewowner name, definition text
) AS
SELECT nspname AS schemaname, relname AS viewname, pg_get_userbyid(relowner) AS viewowner,
    pg_get_viewdef(c.oid) AS definition
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'v';

CREATE TABLE pg_indexes (
    schemaname name, tablename name, indexname name, tablespace name, indexdef text
) AS
SELECT nspname AS schemaname, t.relname AS tablename, i.relname AS indexname, pg_get_indexdef(i.oid) AS indexdef
FROM pg_index JOIN pg_class t ON t.oid = indrelid JOIN pg_class i ON i.oid = indexrelid
JOIN pg_namespace n ON n.oid = t.relnamespace;

CREATE TABLE pg_stat_user_tables (
    relid oid, schemaname name, relname name, seq_scan int8, seq_tup_read int8, idx_scan int8, idx_tup_fetch int8,
    n_tup_ins int8, n_tup_upd int8, n_tup_del int8, n_tup_hot_upd int8, n_live_tup int8, n_dead_tup int8,
    n_mod_since_analyze int8, n_ins_since_vacuum int8, last_vacuum timestamptz, last_autovacuum timestamptz,
    last_analyze timestamptz, last_autoanalyze timestamptz, vacuum_count int8, autovacuum_count int8,
    analyze_count int8, autoanalyze_count int8
) AS
SELECT c.oid AS relid, nspname AS schemaname, relname, linkwire_row_count(c.oid) AS n_live_tup
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r' AND nspname <> 'pg_catalog';

CREATE TABLE pg_matviews (
    schemaname name, matviewname name, matviewowner name, tablespace name, hasindexes bool, ispopulated bool,
    definition text
) AS
SELECT nspname AS schemaname, relname AS matviewname, pg_get_userbyid(relowner) AS matviewowner,
    relhasindex AS hasindexes, true AS ispopulated, pg_get_viewdef(c.oid) AS definition
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'm';

CREATE TABLE pg_sequences (
    schemaname name, sequencename name, sequenceowner name, data_type regtype, start_value int8, min_value int8,
    max_value int8, increment_by int8, cycle bool, cache_size int8, last_value int8
) AS
SELECT nspname AS schemaname, relname AS sequencename, pg_get_userbyid(relowner) AS sequenceowner, seqtypid AS data_type,
    seqstart AS start_value, seqmin AS min_value, seqmax AS max_value, seqincrement AS increment_by, seqcycle AS cycle,
    seqcache AS cache_size
FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace;

CREATE TABLE pg_stat_user_indexes (
    relid oid, indexrelid oid, schemaname name, relname name, indexrelname name, idx_scan int8, idx_tup_read int8,
    idx_tup_fetch int8
) AS
SELECT indrelid AS relid, indexrelid, nspname AS schemaname, t.relname, i.relname AS indexrelname
FROM pg_index JOIN pg_class t ON t.oid = indrelid JOIN pg_class i ON i.oid = indexrelid
    JOIN pg_namespace n ON n.oid = t.relnamespace;

CREATE TABLE pg_statio_all_tables (
    relid oid, schemaname name, relname name, heap_blks_read int8, heap_blks_hit int8, idx_blks_read int8,
    idx_blks_hit int8, toast_blks_read int8, toast_blks_hit int8, tidx_blks_read int8, tidx_blks_hit int8
) AS
SELECT c.oid AS relid, nspname AS schemaname, relname
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'm');

-- These are functions in FROM, and say how many arguments they take.

CREATE TABLE pg_get_keywords (word text, catcode "char", catdesc text) WITH (arguments = 0);

CREATE TABLE pg_available_extensions (name name, default_version text, comment text) WITH (arguments = 0) AS
SELECT extname AS name, extversion AS default_version FROM pg_extension;

-- A partition is no table of its own.
CREATE TABLE pg_partition_tree (relid regclass, parentrelid regclass, isleaf bool, level int4) WITH (arguments = 1);

CREATE TABLE pg_options_to_table (option_name text, option_value text) WITH (arguments = 1) AS
SELECT split_part(pair, '=', 1) AS option_name, substr(pair, strpos(pair, '=') + 1) AS option_value
FROM unnest($1::text[]) AS pair;

CREATE TABLE pg_description (
    objoid oid NOT NULL, classoid oid NOT NULL, objsubid int4 NOT NULL, description text NOT NULL
) WITH (oid = 2609);

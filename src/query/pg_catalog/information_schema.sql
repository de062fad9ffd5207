-- The views of information_schema. As in PostgreSQL, they show only what the user may read.

CREATE TABLE information_schema.character_sets (
    character_set_catalog name, character_set_schema name, character_set_name name, character_repertoire name,
    form_of_use name, default_collate_catalog name, default_collate_schema name, default_collate_name name
) AS
SELECT 'UTF8' AS character_set_name, 'UCS' AS character_repertoire, 'UTF8' AS form_of_use,
    current_database() AS default_collate_catalog, 'pg_catalog' AS default_collate_schema, 'C' AS default_collate_name;

CREATE TABLE information_schema.schemata (
    catalog_name name, schema_name name, schema_owner name, default_character_set_catalog name,
    default_character_set_schema name, default_character_set_name name, sql_path varchar
) AS
SELECT current_database() AS catalog_name, nspname AS schema_name, pg_get_userbyid(nspowner) AS schema_owner
FROM pg_namespace WHERE has_schema_privilege(oid, 'USAGE');

CREATE TABLE information_schema.tables (
    table_catalog name, table_schema name, table_name name, table_type varchar, self_referencing_column_name name,
    reference_generation varchar, user_defined_type_catalog name, user_defined_type_schema name,
    user_defined_type_name name, is_insertable_into varchar(3), is_typed varchar(3), commit_action varchar
) AS
SELECT current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
    CASE WHEN relpersistence = 't' THEN 'LOCAL TEMPORARY' WHEN relkind = 'r' THEN 'BASE TABLE'
        ELSE 'VIEW' END AS table_type,
    CASE pg_relation_is_updatable(c.oid, false) WHEN 0 THEN 'NO' ELSE 'YES' END AS is_insertable_into, 'NO' AS is_typed
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'v') AND has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.views (
    table_catalog name, table_schema name, table_name name, view_definition varchar, check_option varchar,
    is_updatable varchar(3), is_insertable_into varchar(3), is_trigger_updatable varchar(3),
    is_trigger_deletable varchar(3), is_trigger_insertable_into varchar(3)
) AS
SELECT current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
    pg_get_viewdef(c.oid) AS view_definition, 'NONE' AS check_option, 'NO' AS is_updatable, 'NO' AS is_insertable_into,
    'NO' AS is_trigger_updatable, 'NO' AS is_trigger_deletable, 'NO' AS is_trigger_insertable_into
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'v' AND has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.foreign_tables (
    foreign_table_catalog name, foreign_table_schema name, foreign_table_name name, foreign_server_catalog name,
    foreign_server_name name
) AS
SELECT current_database() AS foreign_table_catalog, nspname AS foreign_table_schema, relname AS foreign_table_name,
    current_database() AS foreign_server_catalog, srvname AS foreign_server_name
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_foreign_table ON ftrelid = c.oid JOIN pg_foreign_server s ON s.oid = ftserver
WHERE has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.columns (
    table_catalog name, table_schema name, table_name name, column_name name, ordinal_position int4,
    column_default varchar, is_nullable varchar(3), data_type varchar, character_maximum_length int4,
    character_octet_length int4, numeric_precision int4, numeric_precision_radix int4, numeric_scale int4,
    datetime_precision int4, interval_type varchar, interval_precision int4, character_set_catalog name,
    character_set_schema name, character_set_name name, collation_catalog name, collation_schema name,
    collation_name name, domain_catalog name, domain_schema name, domain_name name, udt_catalog name,
    udt_schema name, udt_name name, scope_catalog name, scope_schema name, scope_name name,
    maximum_cardinality int4, dtd_identifier name, is_self_referencing varchar(3), is_identity varchar(3),
    identity_generation varchar, identity_start varchar, identity_increment varchar, identity_maximum varchar,
    identity_minimum varchar, identity_cycle varchar(3), is_generated varchar, generation_expression varchar,
    is_updatable varchar(3)
) AS
SELECT current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
    attname AS column_name, attnum AS ordinal_position, CASE WHEN attnotnull THEN 'NO' ELSE 'YES' END AS is_nullable,
    CASE WHEN typcategory = 'A' THEN 'ARRAY' ELSE format_type(atttypid, NULL) END AS data_type,
    CASE WHEN typcategory = 'S' THEN size END AS character_maximum_length,
    CASE WHEN typname IN ('text', 'varchar', 'bpchar') THEN coalesce(size * 4, 1 << 30) END AS character_octet_length,
    CASE typname WHEN 'int2' THEN 16 WHEN 'int4' THEN 32 WHEN 'int8' THEN 64 WHEN 'float4' THEN 24
        WHEN 'float8' THEN 53 WHEN 'numeric' THEN size >> 16 END AS numeric_precision,
    CASE WHEN typname = 'numeric' THEN 10 WHEN typname ~ '^(int|float)[248]$' THEN 2 END AS numeric_precision_radix,
    CASE WHEN typname = 'numeric' THEN size & 65535 WHEN typname ~ '^int[248]$' THEN 0 END AS numeric_scale,
    CASE WHEN typname = 'date' THEN 0 WHEN typcategory IN ('D', 'T') THEN coalesce(size + 4, 6) END
        AS datetime_precision,
    current_database() AS udt_catalog, 'pg_catalog' AS udt_schema, typname AS udt_name, attnum AS dtd_identifier,
    'NO' AS is_self_referencing, 'NO' AS identity_cycle,
    CASE attgenerated WHEN 's' THEN 'ALWAYS' ELSE 'NEVER' END AS is_generated,
    CASE WHEN attgenerated = 's' THEN adbin END AS generation_expression,
    CASE WHEN attgenerated <> 's' THEN adbin END AS column_default,
    CASE WHEN attidentity IN ('a', 'd') THEN 'YES' ELSE 'NO' END AS is_identity,
    CASE attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END AS identity_generation,
    seqstart AS identity_start, seqincrement AS identity_increment, seqmax AS identity_maximum, seqmin AS identity_minimum,
    CASE pg_relation_is_updatable(c.oid, false) WHEN 0 THEN 'NO' ELSE 'YES' END AS is_updatable
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
JOIN (SELECT *, nullif(atttypmod, -1) - 4 AS size FROM pg_attribute) a ON attrelid = c.oid
JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
    LEFT JOIN pg_sequence ON seqrelid = c.oid::int8 + 3 AND attidentity <> ''
WHERE relkind IN ('r', 'v') AND has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.table_constraints (
    constraint_catalog name, constraint_schema name, constraint_name name, table_catalog name, table_schema name,
    table_name name, constraint_type varchar, is_deferrable varchar(3), initially_deferred varchar(3),
    enforced varchar(3), nulls_distinct varchar(3)
) AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema, conname AS constraint_name,
    current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
    CASE contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' WHEN 'c' THEN 'CHECK' ELSE 'FOREIGN KEY' END
        AS constraint_type,
    CASE WHEN condeferrable THEN 'YES' ELSE 'NO' END AS is_deferrable,
    CASE WHEN condeferred THEN 'YES' ELSE 'NO' END AS initially_deferred, 'YES' AS enforced
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_constraint ON conrelid = c.oid
WHERE has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.key_column_usage (
    constraint_catalog name, constraint_schema name, constraint_name name, table_catalog name, table_schema name,
    table_name name, column_name name, ordinal_position int4, position_in_unique_constraint int4
) AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema, conname AS constraint_name,
    current_database() AS table_catalog, nspname AS table_schema, relname AS table_name,
    attname AS column_name, array_position(conkey, attnum) AS ordinal_position,
    array_position(indkey::int2[], confkey[array_position(conkey, attnum)]) AS position_in_unique_constraint
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_constraint ON conrelid = c.oid
    LEFT JOIN pg_index ON indexrelid = conindid AND contype = 'f'
JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (conkey)
WHERE has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.constraint_column_usage (
    table_catalog name, table_schema name, table_name name, column_name name, constraint_catalog name,
    constraint_schema name, constraint_name name
) AS
SELECT current_database() AS table_catalog, n.nspname AS table_schema, relname AS table_name, attname AS column_name,
    current_database() AS constraint_catalog, m.nspname AS constraint_schema, conname AS constraint_name
FROM pg_constraint JOIN pg_namespace m ON m.oid = connamespace
    JOIN pg_class c ON c.oid = CASE contype WHEN 'f' THEN confrelid ELSE conrelid END
    JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (coalesce(confkey, conkey))
WHERE has_table_privilege(c.oid, 'SELECT');

CREATE TABLE information_schema.table_privileges (
    grantor name, grantee name, table_catalog name, table_schema name, table_name name, privilege_type varchar,
    is_grantable varchar(3), with_hierarchy varchar(3)
);

CREATE TABLE information_schema.role_table_grants (
    grantor name, grantee name, table_catalog name, table_schema name, table_name name, privilege_type varchar,
    is_grantable varchar(3), with_hierarchy varchar(3)
) AS
SELECT * FROM information_schema.table_privileges WHERE grantee <> 'PUBLIC' OR pg_has_role(grantor, 'USAGE');

CREATE TABLE information_schema.column_privileges (
    grantor name, grantee name, table_catalog name, table_schema name, table_name name, column_name name,
    privilege_type varchar, is_grantable varchar(3)
) AS
SELECT p.*, attname AS column_name
FROM information_schema.table_privileges p JOIN pg_namespace n ON nspname = table_schema
JOIN pg_class c ON relnamespace = n.oid AND relname = table_name JOIN pg_attribute ON attrelid = c.oid;

CREATE TABLE information_schema.usage_privileges (
    grantor name, grantee name, object_catalog name, object_schema name, object_name name, object_type varchar,
    privilege_type varchar, is_grantable varchar(3)
);

CREATE TABLE information_schema.enabled_roles (role_name name) AS
SELECT rolname AS role_name FROM pg_roles WHERE pg_has_role(oid, 'USAGE');

CREATE TABLE information_schema.applicable_roles (grantee name, role_name name, is_grantable varchar(3)) AS
SELECT pg_get_userbyid(member) AS grantee, pg_get_userbyid(roleid) AS role_name, 'NO' AS is_grantable
FROM pg_auth_members WHERE pg_has_role(member, 'USAGE');

CREATE TABLE information_schema.user_mappings (
    authorization_identifier name, foreign_server_catalog name, foreign_server_name name
) AS
SELECT CASE umuser WHEN 0 THEN 'PUBLIC' ELSE usename::text END AS authorization_identifier,
    current_database() AS foreign_server_catalog, srvname AS foreign_server_name
FROM pg_user_mappings WHERE has_server_privilege(srvname, 'USAGE');

CREATE TABLE information_schema.check_constraints (
    constraint_catalog name, constraint_schema name, constraint_name name, check_clause varchar
) AS
SELECT current_database() AS constraint_catalog, nspname AS constraint_schema, conname AS constraint_name,
    '(' || conbin || ')' AS check_clause
FROM pg_constraint JOIN pg_namespace n ON n.oid = connamespace
WHERE contype = 'c' AND has_table_privilege(conrelid, 'SELECT');

CREATE TABLE information_schema.referential_constraints (
    constraint_catalog name, constraint_schema name, constraint_name name, unique_constraint_catalog name,
    unique_constraint_schema name, unique_constraint_name name, match_option varchar, update_rule varchar,
    delete_rule varchar
) AS
SELECT current_database() AS constraint_catalog, n.nspname AS constraint_schema, k.conname AS constraint_name,
    CASE WHEN u.oid IS NOT NULL THEN current_database() END AS unique_constraint_catalog,
    m.nspname AS unique_constraint_schema, u.conname AS unique_constraint_name, 'NONE' AS match_option,
    CASE k.confupdtype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'r' THEN 'RESTRICT' ELSE 'NO ACTION' END AS update_rule,
    CASE k.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'r' THEN 'RESTRICT' ELSE 'NO ACTION' END AS delete_rule
FROM pg_constraint k JOIN pg_namespace n ON n.oid = k.connamespace
    LEFT JOIN pg_constraint u ON u.conindid = k.conindid AND u.contype <> 'f'
    LEFT JOIN pg_namespace m ON m.oid = u.connamespace
WHERE k.contype = 'f' AND has_table_privilege(k.conrelid, 'SELECT');

CREATE TABLE information_schema.sequences (
    sequence_catalog name, sequence_schema name, sequence_name name, data_type varchar, numeric_precision int4,
    numeric_precision_radix int4, numeric_scale int4, start_value varchar, minimum_value varchar,
    maximum_value varchar, increment varchar, cycle_option varchar(3)
) AS
SELECT current_database() AS sequence_catalog, schemaname AS sequence_schema, sequencename AS sequence_name,
    data_type::text AS data_type, 2 AS numeric_precision_radix, 0 AS numeric_scale, start_value,
    min_value AS minimum_value, max_value AS maximum_value, increment_by AS increment,
    CASE WHEN cycle THEN 'YES' ELSE 'NO' END AS cycle_option
FROM pg_sequences;

-- Each element of an array of numbers, and its place. In a select list, a row of this is a record.
CREATE TABLE information_schema._pg_expandarray (x int4, n int4) WITH (arguments = 1) AS
SELECT * FROM unnest($1) WITH ORDINALITY AS pair (x, n);

CREATE TABLE information_schema.routines (
    specific_catalog name, specific_schema name, specific_name name, routine_catalog name, routine_schema name,
    routine_name name, routine_type varchar, module_catalog name, module_schema name, module_name name,
    udt_catalog name, udt_schema name, udt_name name, data_type varchar, character_maximum_length int4,
    character_octet_length int4, character_set_catalog name, character_set_schema name, character_set_name name,
    collation_catalog name, collation_schema name, collation_name name, numeric_precision int4,
    numeric_precision_radix int4, numeric_scale int4, datetime_precision int4, interval_type varchar,
    interval_precision int4, type_udt_catalog name, type_udt_schema name, type_udt_name name, scope_catalog name,
    scope_schema name, scope_name name, maximum_cardinality int4, dtd_identifier name, routine_body varchar,
    routine_definition varchar, external_name varchar, external_language varchar, parameter_style varchar,
    is_deterministic varchar(3), sql_data_access varchar, is_null_call varchar(3), sql_path varchar,
    schema_level_routine varchar(3), max_dynamic_result_sets int4, is_user_defined_cast varchar(3),
    is_implicitly_invocable varchar(3), security_type varchar, to_sql_specific_catalog name,
    to_sql_specific_schema name, to_sql_specific_name name, as_locator varchar(3), created timestamptz,
    last_altered timestamptz, new_savepoint_level varchar(3), is_udt_dependent varchar(3),
    result_cast_from_data_type varchar, result_cast_as_locator varchar(3), result_cast_char_max_length int4,
    result_cast_char_octet_length int4, result_cast_char_set_catalog name, result_cast_char_set_schema name,
    result_cast_char_set_name name, result_cast_collation_catalog name, result_cast_collation_schema name,
    result_cast_collation_name name, result_cast_numeric_precision int4, result_cast_numeric_precision_radix int4,
    result_cast_numeric_scale int4, result_cast_datetime_precision int4, result_cast_interval_type varchar,
    result_cast_interval_precision int4, result_cast_type_udt_catalog name, result_cast_type_udt_schema name,
    result_cast_type_udt_name name, result_cast_scope_catalog name, result_cast_scope_schema name,
    result_cast_scope_name name, result_cast_maximum_cardinality int4, result_cast_dtd_identifier name
) AS
SELECT current_database() AS specific_catalog, nspname AS specific_schema, proname || '_' || p.oid AS specific_name,
    current_database() AS routine_catalog, nspname AS routine_schema, proname AS routine_name,
    'PROCEDURE' AS routine_type, 'EXTERNAL' AS routine_body, 'T-SQL' AS external_language, 'NO' AS is_deterministic
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE prokind = 'p';

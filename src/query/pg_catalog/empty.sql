-- Catalogs of the kinds of object that linkwire has none of. Tools join them all the same.

CREATE TABLE pg_aggregate (
    aggfnoid regproc NOT NULL, aggkind "char" NOT NULL, aggnumdirectargs int2 NOT NULL, aggtransfn regproc NOT NULL,
    aggfinalfn regproc NOT NULL, aggcombinefn regproc NOT NULL, aggserialfn regproc NOT NULL,
    aggdeserialfn regproc NOT NULL, aggmtransfn regproc NOT NULL, aggminvtransfn regproc NOT NULL,
    aggmfinalfn regproc NOT NULL, aggfinalextra bool NOT NULL, aggmfinalextra bool NOT NULL,
    aggfinalmodify "char" NOT NULL, aggmfinalmodify "char" NOT NULL, aggsortop oid NOT NULL,
    aggtranstype oid NOT NULL, aggtransspace int4 NOT NULL, aggmtranstype oid NOT NULL,
    aggmtransspace int4 NOT NULL, agginitval text, aggminitval text
) WITH (oid = 2600);

CREATE TABLE pg_db_role_setting (
    setdatabase oid NOT NULL, setrole oid NOT NULL, setconfig text[]
) WITH (oid = 2964);

CREATE TABLE pg_default_acl (
    oid oid NOT NULL, defaclrole oid NOT NULL, defaclnamespace oid NOT NULL, defaclobjtype "char" NOT NULL,
    defaclacl text[] NOT NULL
) WITH (oid = 826);

CREATE TABLE pg_depend (
    classid oid NOT NULL, objid oid NOT NULL, objsubid int4 NOT NULL, refclassid oid NOT NULL,
    refobjid oid NOT NULL, refobjsubid int4 NOT NULL, deptype "char" NOT NULL
) WITH (oid = 2608);

CREATE TABLE pg_enum (
    oid oid NOT NULL, enumtypid oid NOT NULL, enumsortorder float4 NOT NULL, enumlabel name NOT NULL
) WITH (oid = 3501);

CREATE TABLE pg_event_trigger (
    oid oid NOT NULL, evtname name NOT NULL, evtevent name NOT NULL, evtowner oid NOT NULL, evtfoid oid NOT NULL,
    evtenabled "char" NOT NULL, evttags text[]
) WITH (oid = 3466);

CREATE TABLE pg_extension (
    oid oid NOT NULL, extname name NOT NULL, extowner oid NOT NULL, extnamespace oid NOT NULL,
    extrelocatable bool NOT NULL, extversion text NOT NULL, extconfig oid[], extcondition text[]
) WITH (oid = 3079);

CREATE TABLE pg_inherits (
    inhrelid oid NOT NULL, inhparent oid NOT NULL, inhseqno int4 NOT NULL, inhdetachpending bool NOT NULL
) WITH (oid = 2611);

CREATE TABLE pg_language (
    oid oid NOT NULL, lanname name NOT NULL, lanowner oid NOT NULL, lanispl bool NOT NULL,
    lanpltrusted bool NOT NULL, lanplcallfoid oid NOT NULL, laninline oid NOT NULL, lanvalidator oid NOT NULL,
    lanacl text[]
) WITH (oid = 2612);

CREATE TABLE pg_matviews (
    schemaname name, matviewname name, matviewowner name, tablespace name, hasindexes bool, ispopulated bool,
    definition text
);

CREATE TABLE pg_opclass (
    oid oid NOT NULL, opcmethod oid NOT NULL, opcname name NOT NULL, opcnamespace oid NOT NULL,
    opcowner oid NOT NULL, opcfamily oid NOT NULL, opcintype oid NOT NULL, opcdefault bool NOT NULL,
    opckeytype oid NOT NULL
) WITH (oid = 2616);

CREATE TABLE pg_partitioned_table (
    partrelid oid NOT NULL, partstrat "char" NOT NULL, partnatts int2 NOT NULL, partdefid oid NOT NULL,
    partattrs int2vector NOT NULL, partclass oidvector NOT NULL, partcollation oidvector NOT NULL, partexprs text
) WITH (oid = 3350);

CREATE TABLE pg_policy (
    oid oid NOT NULL, polname name NOT NULL, polrelid oid NOT NULL, polcmd "char" NOT NULL,
    polpermissive bool NOT NULL, polroles oid[] NOT NULL, polqual text, polwithcheck text
) WITH (oid = 3256);

CREATE TABLE pg_publication (
    oid oid NOT NULL, pubname name NOT NULL, pubowner oid NOT NULL, puballtables bool NOT NULL,
    pubinsert bool NOT NULL, pubupdate bool NOT NULL, pubdelete bool NOT NULL, pubtruncate bool NOT NULL,
    pubviaroot bool NOT NULL
) WITH (oid = 6104);

CREATE TABLE pg_publication_namespace (
    oid oid NOT NULL, pnpubid oid NOT NULL, pnnspid oid NOT NULL
) WITH (oid = 6237);

CREATE TABLE pg_publication_rel (
    oid oid NOT NULL, prpubid oid NOT NULL, prrelid oid NOT NULL, prqual text, prattrs int2vector
) WITH (oid = 6106);

CREATE TABLE pg_range (
    rngtypid oid NOT NULL, rngsubtype oid NOT NULL, rngmultitypid oid NOT NULL, rngcollation oid NOT NULL,
    rngsubopc oid NOT NULL, rngcanonical regproc NOT NULL, rngsubdiff regproc NOT NULL
) WITH (oid = 3541);

CREATE TABLE pg_rewrite (
    oid oid NOT NULL, rulename name NOT NULL, ev_class oid NOT NULL, ev_type "char" NOT NULL,
    ev_enabled "char" NOT NULL, is_instead bool NOT NULL, ev_qual text NOT NULL, ev_action text NOT NULL
) WITH (oid = 2618);

CREATE TABLE pg_sequence (
    seqrelid oid NOT NULL, seqtypid oid NOT NULL, seqstart int8 NOT NULL, seqincrement int8 NOT NULL,
    seqmax int8 NOT NULL, seqmin int8 NOT NULL, seqcache int8 NOT NULL, seqcycle bool NOT NULL
) WITH (oid = 2224);

CREATE TABLE pg_sequences (
    schemaname name, sequencename name, sequenceowner name, data_type regtype, start_value int8, min_value int8,
    max_value int8, increment_by int8, cycle bool, cache_size int8, last_value int8
);

CREATE TABLE pg_shdescription (
    objoid oid NOT NULL, classoid oid NOT NULL, description text NOT NULL
) WITH (oid = 2396);

CREATE TABLE pg_statistic_ext (
    oid oid NOT NULL, stxrelid oid NOT NULL, stxname name NOT NULL, stxnamespace oid NOT NULL,
    stxowner oid NOT NULL, stxstattarget int4 NOT NULL, stxkeys int2vector NOT NULL, stxkind "char"[] NOT NULL,
    stxexprs text
) WITH (oid = 3381);

CREATE TABLE pg_trigger (
    oid oid NOT NULL, tgrelid oid NOT NULL, tgparentid oid NOT NULL, tgname name NOT NULL, tgfoid oid NOT NULL,
    tgtype int2 NOT NULL, tgenabled "char" NOT NULL, tgisinternal bool NOT NULL, tgconstrrelid oid NOT NULL,
    tgconstrindid oid NOT NULL, tgconstraint oid NOT NULL, tgdeferrable bool NOT NULL, tginitdeferred bool NOT NULL,
    tgnargs int2 NOT NULL, tgattr int2vector NOT NULL, tgargs bytea NOT NULL, tgqual text, tgoldtable name,
    tgnewtable name
) WITH (oid = 2620);

CREATE TABLE information_schema.check_constraints (
    constraint_catalog name, constraint_schema name, constraint_name name, check_clause varchar
);

CREATE TABLE information_schema.domains (
    domain_catalog name, domain_schema name, domain_name name, data_type varchar, character_maximum_length int4,
    character_octet_length int4, character_set_catalog name, character_set_schema name, character_set_name name,
    collation_catalog name, collation_schema name, collation_name name, numeric_precision int4,
    numeric_precision_radix int4, numeric_scale int4, datetime_precision int4, interval_type varchar,
    interval_precision int4, domain_default varchar, udt_catalog name, udt_schema name, udt_name name,
    scope_catalog name, scope_schema name, scope_name name, maximum_cardinality int4, dtd_identifier name
);

CREATE TABLE information_schema.parameters (
    specific_catalog name, specific_schema name, specific_name name, ordinal_position int4, parameter_mode varchar,
    is_result varchar(3), as_locator varchar(3), parameter_name name, data_type varchar,
    character_maximum_length int4, character_octet_length int4, character_set_catalog name,
    character_set_schema name, character_set_name name, collation_catalog name, collation_schema name,
    collation_name name, numeric_precision int4, numeric_precision_radix int4, numeric_scale int4,
    datetime_precision int4, interval_type varchar, interval_precision int4, udt_catalog name, udt_schema name,
    udt_name name, scope_catalog name, scope_schema name, scope_name name, maximum_cardinality int4,
    dtd_identifier name, parameter_default varchar
);

CREATE TABLE information_schema.referential_constraints (
    constraint_catalog name, constraint_schema name, constraint_name name, unique_constraint_catalog name,
    unique_constraint_schema name, unique_constraint_name name, match_option varchar, update_rule varchar,
    delete_rule varchar
);

CREATE TABLE information_schema.sequences (
    sequence_catalog name, sequence_schema name, sequence_name name, data_type varchar, numeric_precision int4,
    numeric_precision_radix int4, numeric_scale int4, start_value varchar, minimum_value varchar,
    maximum_value varchar, increment varchar, cycle_option varchar(3)
);

CREATE TABLE information_schema.triggers (
    trigger_catalog name, trigger_schema name, trigger_name name, event_manipulation varchar,
    event_object_catalog name, event_object_schema name, event_object_table name, action_order int4,
    action_condition varchar, action_statement varchar, action_orientation varchar, action_timing varchar,
    action_reference_old_table name, action_reference_new_table name, action_reference_old_row name,
    action_reference_new_row name, created timestamptz
);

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

CREATE TABLE pg_amop (
    oid oid NOT NULL, amopfamily oid NOT NULL, amoplefttype oid NOT NULL, amoprighttype oid NOT NULL,
    amopstrategy int2 NOT NULL, amoppurpose "char" NOT NULL, amopopr oid NOT NULL, amopmethod oid NOT NULL,
    amopsortfamily oid NOT NULL
) WITH (oid = 2602);

CREATE TABLE pg_amproc (
    oid oid NOT NULL, amprocfamily oid NOT NULL, amproclefttype oid NOT NULL, amprocrighttype oid NOT NULL,
    amprocnum int2 NOT NULL, amproc regproc NOT NULL
) WITH (oid = 2603);

CREATE TABLE pg_cast (
    oid oid NOT NULL, castsource oid NOT NULL, casttarget oid NOT NULL, castfunc oid NOT NULL,
    castcontext "char" NOT NULL, castmethod "char" NOT NULL
) WITH (oid = 2605);

CREATE TABLE pg_conversion (
    oid oid NOT NULL, conname name NOT NULL, connamespace oid NOT NULL, conowner oid NOT NULL,
    conforencoding int4 NOT NULL, contoencoding int4 NOT NULL, conproc regproc NOT NULL, condefault bool NOT NULL
) WITH (oid = 2607);

CREATE TABLE pg_db_role_setting (
    setdatabase oid NOT NULL, setrole oid NOT NULL, setconfig text[]
) WITH (oid = 2964);

CREATE TABLE pg_default_acl (
    oid oid NOT NULL, defaclrole oid NOT NULL, defaclnamespace oid NOT NULL, defaclobjtype "char" NOT NULL,
    defaclacl text[] NOT NULL
) WITH (oid = 826);

CREATE TABLE pg_enum (
    oid oid NOT NULL, enumtypid oid NOT NULL, enumsortorder float4 NOT NULL, enumlabel name NOT NULL
) WITH (oid = 3501);

CREATE TABLE pg_event_trigger (
    oid oid NOT NULL, evtname name NOT NULL, evtevent name NOT NULL, evtowner oid NOT NULL, evtfoid oid NOT NULL,
    evtenabled "char" NOT NULL, evttags text[]
) WITH (oid = 3466);

CREATE TABLE pg_inherits (
    inhrelid oid NOT NULL, inhparent oid NOT NULL, inhseqno int4 NOT NULL, inhdetachpending bool NOT NULL
) WITH (oid = 2611);

CREATE TABLE pg_init_privs (
    objoid oid NOT NULL, classoid oid NOT NULL, objsubid int4 NOT NULL, privtype "char" NOT NULL,
    initprivs text[] NOT NULL
) WITH (oid = 3394);

CREATE TABLE pg_language (
    oid oid NOT NULL, lanname name NOT NULL, lanowner oid NOT NULL, lanispl bool NOT NULL,
    lanpltrusted bool NOT NULL, lanplcallfoid oid NOT NULL, laninline oid NOT NULL, lanvalidator oid NOT NULL,
    lanacl text[]
) WITH (oid = 2612);

CREATE TABLE pg_largeobject_metadata (
    oid oid NOT NULL, lomowner oid NOT NULL, lomacl text[]
) WITH (oid = 2995);

CREATE TABLE pg_opclass (
    oid oid NOT NULL, opcmethod oid NOT NULL, opcname name NOT NULL, opcnamespace oid NOT NULL,
    opcowner oid NOT NULL, opcfamily oid NOT NULL, opcintype oid NOT NULL, opcdefault bool NOT NULL,
    opckeytype oid NOT NULL
) WITH (oid = 2616);

CREATE TABLE pg_operator (
    oid oid NOT NULL, oprname name NOT NULL, oprnamespace oid NOT NULL, oprowner oid NOT NULL,
    oprkind "char" NOT NULL, oprcanmerge bool NOT NULL, oprcanhash bool NOT NULL, oprleft oid NOT NULL,
    oprright oid NOT NULL, oprresult oid NOT NULL, oprcom oid NOT NULL, oprnegate oid NOT NULL,
    oprcode regproc NOT NULL, oprrest regproc NOT NULL, oprjoin regproc NOT NULL
) WITH (oid = 2617);

CREATE TABLE pg_opfamily (
    oid oid NOT NULL, opfmethod oid NOT NULL, opfname name NOT NULL, opfnamespace oid NOT NULL, opfowner oid NOT NULL
) WITH (oid = 2753);

CREATE TABLE pg_parameter_acl (
    oid oid NOT NULL, parname text NOT NULL, paracl text[]
) WITH (oid = 6243);

CREATE TABLE pg_partitioned_table (
    partrelid oid NOT NULL, partstrat "char" NOT NULL, partnatts int2 NOT NULL, partdefid oid NOT NULL,
    partattrs int2vector NOT NULL, partclass oidvector NOT NULL, partcollation oidvector NOT NULL, partexprs text
) WITH (oid = 3350);

CREATE TABLE pg_policies (
    schemaname name, tablename name, policyname name, permissive text, roles name[], cmd text, qual text,
    with_check text
);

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

CREATE TABLE pg_seclabel (
    objoid oid NOT NULL, classoid oid NOT NULL, objsubid int4 NOT NULL, provider text NOT NULL, label text NOT NULL
) WITH (oid = 3596);

CREATE TABLE pg_seclabels (
    objoid oid, classoid oid, objsubid int4, objtype text, objnamespace oid, objname text, provider text, label text
);

CREATE TABLE pg_shdescription (
    objoid oid NOT NULL, classoid oid NOT NULL, description text NOT NULL
) WITH (oid = 2396);

CREATE TABLE pg_shseclabel (
    objoid oid NOT NULL, classoid oid NOT NULL, provider text NOT NULL, label text NOT NULL
) WITH (oid = 3592);

CREATE TABLE pg_statistic_ext (
    oid oid NOT NULL, stxrelid oid NOT NULL, stxname name NOT NULL, stxnamespace oid NOT NULL,
    stxowner oid NOT NULL, stxstattarget int4 NOT NULL, stxkeys int2vector NOT NULL, stxkind "char"[] NOT NULL,
    stxexprs text
) WITH (oid = 3381);

CREATE TABLE pg_stats (
    schemaname name, tablename name, attname name, inherited bool, null_frac float4, avg_width int4,
    n_distinct float4, most_common_vals text[], most_common_freqs float4[], histogram_bounds text[],
    correlation float4, most_common_elems text[], most_common_elem_freqs float4[], elem_count_histogram float4[]
);

CREATE TABLE pg_subscription (
    oid oid NOT NULL, subdbid oid NOT NULL, subskiplsn text NOT NULL, subname name NOT NULL, subowner oid NOT NULL,
    subenabled bool NOT NULL, subbinary bool NOT NULL, substream bool NOT NULL, subtwophasestate "char" NOT NULL,
    subdisableonerr bool NOT NULL, subconninfo text NOT NULL, subslotname name, subsynccommit text NOT NULL,
    subpublications text[] NOT NULL
) WITH (oid = 6100);

CREATE TABLE pg_transform (
    oid oid NOT NULL, trftype oid NOT NULL, trflang oid NOT NULL, trffromsql regproc NOT NULL,
    trftosql regproc NOT NULL
) WITH (oid = 3576);

CREATE TABLE pg_trigger (
    oid oid NOT NULL, tgrelid oid NOT NULL, tgparentid oid NOT NULL, tgname name NOT NULL, tgfoid oid NOT NULL,
    tgtype int2 NOT NULL, tgenabled "char" NOT NULL, tgisinternal bool NOT NULL, tgconstrrelid oid NOT NULL,
    tgconstrindid oid NOT NULL, tgconstraint oid NOT NULL, tgdeferrable bool NOT NULL, tginitdeferred bool NOT NULL,
    tgnargs int2 NOT NULL, tgattr int2vector NOT NULL, tgargs bytea NOT NULL, tgqual text, tgoldtable name,
    tgnewtable name
) WITH (oid = 2620);

CREATE TABLE pg_ts_config (
    oid oid NOT NULL, cfgname name NOT NULL, cfgnamespace oid NOT NULL, cfgowner oid NOT NULL, cfgparser oid NOT NULL
) WITH (oid = 3602);

CREATE TABLE pg_ts_dict (
    oid oid NOT NULL, dictname name NOT NULL, dictnamespace oid NOT NULL, dictowner oid NOT NULL,
    dicttemplate oid NOT NULL, dictinitoption text
) WITH (oid = 3600);

CREATE TABLE pg_ts_parser (
    oid oid NOT NULL, prsname name NOT NULL, prsnamespace oid NOT NULL, prsstart regproc NOT NULL,
    prstoken regproc NOT NULL, prsend regproc NOT NULL, prsheadline regproc NOT NULL, prslextype regproc NOT NULL
) WITH (oid = 3601);

CREATE TABLE pg_ts_template (
    oid oid NOT NULL, tmplname name NOT NULL, tmplnamespace oid NOT NULL, tmplinit regproc NOT NULL,
    tmpllexize regproc NOT NULL
) WITH (oid = 3764);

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

CREATE TABLE information_schema.triggers (
    trigger_catalog name, trigger_schema name, trigger_name name, event_manipulation varchar,
    event_object_catalog name, event_object_schema name, event_object_table name, action_order int4,
    action_condition varchar, action_statement varchar, action_orientation varchar, action_timing varchar,
    action_reference_old_table name, action_reference_new_table name, action_reference_old_row name,
    action_reference_new_row name, created timestamptz
);

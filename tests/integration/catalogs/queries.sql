SELECT relname, relkind, relnatts, relhasindex, relpersistence FROM pg_class WHERE relnamespace = 'shop'::regnamespace
SELECT attname, atttypid, atttypmod, attlen, attnum, attnotnull, attcollation, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'shop."Order Lines"'::regclass AND attnum > 0
SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attrelid = 'shop."Order Lines_pkey"'::regclass
SELECT indkey, indkey[0], indkey[1], indkey::text, indoption, indnatts, pg_get_indexdef(indexrelid), pg_get_indexdef(indexrelid, 2, true) FROM pg_index WHERE indrelid = 'shop."Order Lines"'::regclass
SELECT unnest(indkey), generate_subscripts(indkey, 1) FROM pg_index WHERE indrelid = 'shop."Order Lines"'::regclass
SELECT (pair).x::int, (pair).n FROM (SELECT information_schema._pg_expandarray(indkey) AS pair FROM pg_index WHERE indrelid = 'shop."Order Lines"'::regclass) pairs
SELECT conname, contype, conkey, pg_get_constraintdef(oid), conrelid::regclass::text, 'on ' || conindid::regclass FROM pg_constraint WHERE connamespace = 'shop'::regnamespace
SELECT oid, typname, typlen, typtype, typcategory, typelem, typarray, typreceive::text, typinput::text FROM pg_type WHERE oid IN (16, 17, 18, 20, 21, 22, 23, 25, 26, 114, 700, 701, 1007, 1009, 1042, 1043, 1082, 1083, 1114, 1184, 1186, 1700, 2205, 2950, 3802)
SELECT 'pg_class'::regclass::oid, 'double precision'::regtype::oid, 'int4[]'::regtype::text, to_regclass('nowhere') IS NULL, to_regtype('nothing') IS NULL, 23::regtype::text, format('%s', 1259::regclass)
SELECT 'nowhere'::regclass
SELECT format_type(1042, -1), format_type(1042, NULL), format_type(1043, 14), format_type(1231, 786438), format_type(NULL, 1), format_type(18, NULL)
SELECT relname, pg_table_is_visible(oid) FROM pg_class WHERE relname IN ('pg_class', 'dear', 'tables')
SELECT current_schema(), current_schemas(true), pg_size_pretty(10239::bigint), pg_size_pretty(10240::bigint), pg_size_pretty(123456789012)
SELECT has_table_privilege('shop.dear', 'SELECT'), has_schema_privilege('shop', 'usage'), has_table_privilege(current_user, 'shop.dear'::regclass, 'insert, select')
SELECT has_table_privilege('shop.dear', 'eat')
SELECT array_agg(typname ORDER BY oid), max(oid)::int, coalesce(min(typname), 'x') || '!' FROM pg_type WHERE oid = ANY ('{16,17}'::oid[])
SELECT * FROM pg_options_to_table(ARRAY['a=b=c', 'd=e'])
SELECT catcode, catdesc, count(*) FROM pg_get_keywords() GROUP BY 1, 2
SELECT schemaname, tablename, hasindexes FROM pg_tables WHERE schemaname = 'shop'
SELECT * FROM pg_indexes WHERE schemaname = 'shop'
SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'shop'
SELECT table_name, column_name, ordinal_position, is_nullable, data_type, character_maximum_length, character_octet_length, numeric_precision, numeric_precision_radix, numeric_scale, datetime_precision, udt_name FROM information_schema.columns WHERE table_schema = 'shop'
SELECT constraint_name, constraint_type, column_name, ordinal_position FROM information_schema.table_constraints JOIN information_schema.key_column_usage USING (constraint_schema, constraint_name) WHERE constraint_schema = 'shop'
SELECT n.tableoid::int, c.tableoid::int FROM pg_namespace n LEFT JOIN pg_class c ON relname = nspname WHERE nspname = 'shop'

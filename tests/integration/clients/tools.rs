//! dbt, SQLAlchemy, pg_dump, pgbench and postgres_fdw, as they are installed.

use std::path::PathBuf;
use std::process::Command;

use super::printed;
use crate::rig::{Linkwire, PASSWORD, Source, Sql};

const SHOP: &str = "CREATE TABLE customer (id serial PRIMARY KEY, name text NOT NULL);
    CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customer ON DELETE CASCADE, total numeric(8,2), changed timestamp);
    CREATE INDEX by_customer ON orders (customer, changed DESC);
    COMMENT ON TABLE orders IS 'what was sold'; COMMENT ON COLUMN orders.total IS 'with tax'";

fn url(linkwire: &Linkwire) -> String {
    format!("postgresql://admin:{PASSWORD}@127.0.0.1:{}/linkwire", linkwire.port)
}

/// A program beside the Python that `scripts/test` has set up.
fn python_tool(name: &str) -> Command {
    let python = std::env::var_os("LINKWIRE_TEST_PYTHON").expect("run scripts/test, which installs dbt and SQLAlchemy");
    Command::new(PathBuf::from(python).with_file_name(name))
}

fn run(program: &str, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new(program);
    command.args(arguments);
    printed(command, input)
}

#[test]
fn sqlalchemy_sees_and_writes_what_it_does_in_postgresql() {
    let (linkwire, source, oracle) = (Linkwire::start(), Source::postgres(), Source::oracle());
    source.run(SHOP);
    oracle.run(&format!("CREATE SCHEMA app; CREATE SCHEMA shop; SET search_path = shop; {SHOP}"));
    linkwire.connect().run(&format!(
        "{}; ALTER SERVER src OPTIONS (ADD writable 'true'); CREATE SCHEMA app; CREATE SCHEMA shop;
         IMPORT FOREIGN SCHEMA public FROM SERVER src INTO shop",
        source.link("src")
    ));
    let [ours, theirs] = [url(&linkwire), oracle.url.clone()].map(|url| {
        let mut command = python_tool("python");
        command.args(["-", &url.replace("postgresql:", "postgresql+psycopg2:")]);
        printed(command, include_str!("orm.py"))
    });
    assert!(ours == theirs, "linkwire:\n{ours}\nPostgreSQL:\n{theirs}");
    assert!(ours.contains("'referred_table': 'customer'") && ours.contains("with tax"), "{ours}");
    assert_eq!(source.rows("SELECT * FROM customer"), ["1|Cyd"]);
}

#[test]
fn dbt_builds_each_kind_of_model_again_and_again() {
    let (linkwire, source) = (Linkwire::start(), Source::postgres());
    source.run(&format!(
        "{SHOP}; INSERT INTO customer (name) VALUES ('Ann'); INSERT INTO orders VALUES (1, 1, 5, '2024-01-01')"
    ));
    let mut db = linkwire.connect();
    db.run(&format!("{}; CREATE ROLE readers", source.link("src")));
    let manual = include_str!("../../../docs/dbt.md");
    let profile = format!(
        "host: 127.0.0.1, port: {}, dbname: linkwire, schema: marts, user: admin, password: {PASSWORD}",
        linkwire.port
    );
    let model = |config: &str, from: &str| format!("{{{{ config({config}) }}}} select id, total, changed from {from}");
    let files = [
        ("profiles.yml", format!("p: {{target: t, outputs: {{t: {{type: postgres, threads: 4, {profile}}}}}}}")),
        ("dbt_project.yml", "name: p\nprofile: p\nflags: {send_anonymous_usage_stats: false}
models: {+persist_docs: {relation: true, columns: true}, +grants: {select: [readers]}}".into()),
        ("macros/cached_table.sql", manual.split("```jinja\n").nth(1).unwrap().split("```").next().unwrap().into()),
        ("seeds/rates.csv", "kind,rate\nfood,0.07\n".into()),
        ("models/live.sql", model("materialized='view'", "src...orders")),
        ("models/cached.sql", model("materialized='cached_table', meta={'incremental_key': 'changed'}", "src...orders")),
        ("models/copied.sql", model("materialized='table', contract={'enforced': true}", "{{ ref('live') }}")),
        ("models/merged.sql", model("materialized='incremental', unique_key='id', incremental_strategy='merge'", "{{ ref('cached') }}")),
        ("models/replaced.sql", model("materialized='incremental', unique_key='id', on_schema_change='sync_all_columns'", "src...orders")),
        ("models/frozen.sql", model("materialized='materialized_view', indexes=[{'columns': ['id'], 'unique': true}]", "{{ ref('cached') }}")),
        ("models/on_top.sql", model("materialized='view'", "{{ ref('copied') }}")),
        ("snapshots/history.yml", "snapshots: [{name: history, relation: ref('live'), config: {unique_key: id, strategy: timestamp, updated_at: changed}}]".into()),
        ("models/schema.yml", "models:
  - name: copied
    description: it's a copy
    columns:
      - {name: id, data_type: int, description: the key, constraints: [{type: primary_key}], data_tests: [unique]}
      - {name: total, data_type: 'numeric(8,2)', constraints: [{type: check, expression: total > 0}]}
      - {name: changed, data_type: timestamp}".into()),
    ];
    for (name, text) in files {
        std::fs::create_dir_all(linkwire.folder().join(name).parent().unwrap()).unwrap();
        linkwire.write(name, text);
    }
    let dbt = |arguments: &[&str]| {
        let mut command = python_tool("dbt");
        command.args(arguments).current_dir(linkwire.folder()).env("DO_NOT_TRACK", "1");
        printed(command, "")
    };
    for (arguments, total) in [(&["build"][..], "5.00"), (&["build"], "7.00"), (&["build", "--full-refresh"], "9.00")] {
        dbt(arguments);
        for model in ["live", "cached", "copied", "merged", "replaced", "frozen", "on_top"] {
            assert_eq!(db.row(&format!("SELECT total FROM marts.{model}")), total, "{model}");
        }
        source.run("UPDATE orders SET total = total + 2, changed = changed + interval '1 day'");
    }
    assert_eq!(db.row("SELECT count(*), count(dbt_valid_to) FROM marts.history"), "3|2");
    let comments = "SELECT obj_description('marts.copied'::regclass), col_description('marts.copied'::regclass, 1)";
    assert_eq!(db.row(comments), "it's a copy|the key");
    dbt(&["docs", "generate"]);
    assert!(std::fs::read_to_string(linkwire.folder().join("target/catalog.json")).unwrap().contains("the key"));
}

#[test]
fn pg_dump_moves_tables_and_views_to_postgresql() {
    const OWN: &str = "CREATE SCHEMA s; CREATE SEQUENCE s.numbers START 10 INCREMENT 5;
        CREATE TABLE s.z (id serial PRIMARY KEY, word varchar(5) NOT NULL DEFAULT 'x' UNIQUE, at timestamp(2), tags text[]);
        CREATE TABLE s.a (id bigint GENERATED ALWAYS AS IDENTITY, z int REFERENCES s.z DEFERRABLE INITIALLY DEFERRED,
            n int DEFAULT nextval('s.numbers') CHECK (n > 0), twice int GENERATED ALWAYS AS (n * 2) STORED);
        CREATE UNIQUE INDEX some_z ON s.a (z DESC) WHERE n >= 10;
        INSERT INTO s.z (word, at, tags) VALUES (E'a\\t\\\\', '2024-01-02 03:04:05.678', '{p,q}'); INSERT INTO s.a (z) VALUES (1); SET CONSTRAINTS ALL IMMEDIATE;
        SET search_path = s;
        CREATE VIEW y (key, said) AS WITH z AS (SELECT * FROM z) SELECT z.id, word FROM z;
        CREATE VIEW b AS SELECT * FROM y JOIN a ON a.z = key; CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM b;
        ALTER TABLE a RENAME TO c; ALTER TABLE z RENAME word TO text; ALTER TABLE c ADD later int;
        COMMENT ON VIEW y IS 'it''s'; COMMENT ON COLUMN z.text IS 'said'; COMMENT ON SCHEMA s IS 'all'";
    const LOOK: &str = "INSERT INTO s.z DEFAULT VALUES; INSERT INTO s.c (z) VALUES (2);
        SELECT * FROM s.z; SELECT * FROM s.b ORDER BY 1; SELECT * FROM s.m; SELECT description FROM pg_description
        WHERE objoid >= 16384 ORDER BY 1; SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 's'::regnamespace AND contype <> 'c' ORDER BY 1";
    let (linkwire, source, original, copy) =
        (Linkwire::start(), Source::postgres(), Source::oracle(), Source::oracle());
    source.run(&format!("{SHOP}; INSERT INTO customer (name) VALUES ('Ann')"));
    let mut db = linkwire.connect();
    db.run(&format!("{}; CREATE CACHED TABLE people AS SELECT * FROM src...customer; {OWN}", source.link("src")));
    db.run("CREATE PROCEDURE p AS SELECT 1");
    original.run(OWN);
    let script = run("pg_dump", &["--no-owner", &url(&linkwire)], "");
    run("psql", &["-X", "-v", "ON_ERROR_STOP=1", &copy.url], &script);
    assert_eq!(copy.rows(LOOK), original.rows(LOOK), "{script}");
    assert_eq!(copy.rows("SELECT * FROM people"), ["1|Ann"]);
}

#[test]
fn pgbench_fills_and_uses_its_tables() {
    let linkwire = Linkwire::start();
    run("pgbench", &["-i", "--foreign-keys", &url(&linkwire)], "");
    run("pgbench", &["-t", "5", "-c", "2", &url(&linkwire)], "");
    let totals = "SELECT count(*), sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts) FROM pgbench_history";
    assert_eq!(linkwire.connect().row(totals), "10|t");
}

#[test]
fn postgres_fdw_gets_estimates() {
    let (linkwire, postgres) = (Linkwire::start(), Source::oracle());
    linkwire.connect().run("CREATE TABLE t AS SELECT g, 'w' || g AS word FROM generate_series(1, 1234) g");
    postgres.run(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE SERVER lw FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (host '127.0.0.1', port '{}', dbname 'linkwire', use_remote_estimate 'true');
         CREATE USER MAPPING FOR rig SERVER lw OPTIONS (user 'admin', password '{PASSWORD}');
         IMPORT FOREIGN SCHEMA public FROM SERVER lw INTO public",
        linkwire.port
    ));
    assert!(postgres.rows("EXPLAIN SELECT * FROM t")[0].contains("rows=1234 "));
    let join = "SELECT word FROM t JOIN (VALUES (7), (9)) v (g) USING (g) ORDER BY 1";
    assert_eq!(postgres.rows(join), ["w7", "w9"]);
}

#[test]
fn psql_runs_each_of_its_listing_commands() {
    const COMMANDS: &str = "d+,d+ *.*,da,dA+,dAc,dAf,dAo,dAp,db+,dc+,dconfig+ *mem,dC+,dd,ddp,dD+,des+,det+,deu+,dew+,df+,dF,dFd+,\
        dFp,dFt+,dg+,di+,dl,dL+,dm+,dn+,do+,dOS+,dp,dP+,drds,dRp,dRs+,ds+,dt+,dT+,du+,dv+,dx+,dX,dy+,l+,sv v";
    let linkwire = Linkwire::start();
    linkwire.connect().run(&format!("{SHOP}; CREATE VIEW v AS SELECT 1; CREATE MATERIALIZED VIEW m AS SELECT 2"));
    let script: String =
        COMMANDS.replace("*.*", "public.*").split(',').map(|command| format!("\\{command}\n")).collect();
    let output = run("psql", &["-X", "-v", "ON_ERROR_STOP=1", &url(&linkwire)], &script);
    assert!(
        output.contains("TABLE \"orders\" CONSTRAINT \"orders_customer_fkey\"") && output.contains("with tax"),
        "{output}"
    );
}

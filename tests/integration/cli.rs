//! The command line, the config file, start-up SQL and the demo.

use std::net::TcpListener;

use crate::rig::{Fails, Linkwire, PASSWORD, Source, Sql, eventually, linkwire_command};

#[track_caller]
fn assert_refused(linkwire: &Linkwire, arguments: &str, words: &[&str]) {
    let (succeeded, printed) = linkwire.command(arguments);
    assert!(!succeeded && words.iter().all(|word| printed.contains(word)), "expected {words:?} in:\n{printed}");
    assert!(!printed.contains(PASSWORD), "{printed}");
}

const CHECK: &str = "check --config linkwire.toml";
const SERVE: &str = "serve --config linkwire.toml --listen 127.0.0.1:0 --data-dir data";

#[test]
fn a_mistake_in_the_config_is_named() {
    let server = format!("[servers.a]\nwrapper = 'mysql'\nurl = 'mysql://me:{PASSWORD}@127.0.0.1:1/a'");
    let cases: &[(&str, &[&str])] = &[
        ("lisen = '127.0.0.1:1'", &["unknown key \"lisen\"", "\"listen\"?"]),
        ("[limits]\nquery_memroy = '1GB'", &["\"limits.query_memroy\"", "\"query_memory\"?"]),
        ("[limits]\ncache_memory = 'lots'", &["limits.cache_memory", "a size"]),
        ("listen = '7432'", &["listen", "a host and a port"]),
        ("http = '7480'", &["http", "a host and a port"]),
        ("[log]\nformat = 'xml'", &["log.format", "\"json\""]),
        ("[log]\nslow_qeury = '1s'", &["\"log.slow_qeury\"", "\"slow_query\"?"]),
        ("[tls]\nkey = 'k'", &["tls.certificate"]),
        ("[tls]\nkey = 'k'\ncertificate = 'missing.crt'", &["missing.crt"]),
        ("startup_sql = 'missing.sql'", &["missing.sql"]),
        ("[profiles.fast]\nrefersh = '1s'", &["refersh", "\"refresh\"?"]),
        ("[servers.a]\nwrapper = 'mysql'\nurl = '${LINKWIRE_UNSET}'", &["servers.a.url", "LINKWIRE_UNSET"]),
        ("[servers.a]\nwrapper = 'mysql'\nulr = 'x'", &["servers.a.url", "ulr"]),
        (&format!("{server}\nmax_conections = 2"), &["max_conections", "\"max_connections\"?"]),
        (server.trim_end_matches('\''), &["linkwire.toml, line 3"]),
    ];
    let linkwire = Linkwire::stopped();
    for (config, words) in cases {
        linkwire.write("linkwire.toml", config);
        assert_refused(&linkwire, CHECK, words);
        assert_refused(&linkwire, SERVE, words);
    }
    assert!(!linkwire.data_folder().exists());
}

#[test]
fn the_example_config_is_valid_with_every_line_in_force() {
    let example = include_str!("../../config/linkwire.example.toml");
    let linkwire = Linkwire::stopped();
    linkwire.write("linkwire.toml", example);
    assert_eq!(linkwire.command(CHECK), (true, "ok      the config\n".into()));
    // `serve` reads the whole config and then stops at the missing SQL file, before it connects anywhere.
    let in_force =
        example.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    linkwire.write("linkwire.toml", in_force.collect::<Vec<_>>().join("\n").replace("${", "{"));
    assert_refused(&linkwire, SERVE, &["cannot read", "views.sql"]);
}

#[test]
fn servers_and_start_up_sql_come_from_the_config() {
    let (mut linkwire, source) = (Linkwire::stopped(), Source::mysql());
    source.run("CREATE TABLE t (id int); INSERT INTO t VALUES (7)");
    let url = source.url.replace(PASSWORD, "${LINKWIRE_ADMIN_PASSWORD}");
    let config =
        format!("\u{feff}startup_sql = ['a.sql', 'b.sql']\r\n[servers.Shop]\r\nwrapper = 'mysql'\r\nurl = '{url}'");
    linkwire.write("linkwire.toml", config);
    linkwire
        .write("a.sql", "\u{feff}SET ANSI_NULLS ON\r\nGO\r\nCREATE SCHEMA IF NOT EXISTS s\r\nGO\r\n\r\n-- the end\r\n");
    let utf16 = "\u{feff}CREATE OR REPLACE VIEW s.v AS SELECT id, 'é' FROM shop...t\r\ngo\r\n".encode_utf16();
    linkwire.write("b.sql", utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for _ in 0..2 {
        linkwire.restart();
        assert_eq!(linkwire.connect().row("SELECT * FROM s.v"), "7|é");
    }
    linkwire.connect().fails("DROP SERVER shop", "55000", "config file");
}

#[test]
fn lines_may_end_in_a_lone_carriage_return() {
    let mut linkwire = Linkwire::stopped();
    linkwire.write("linkwire.toml", "# From an old Mac\rstartup_sql = 'a.sql'\r");
    linkwire.write("a.sql", "SELECT 1;\r\rCREATE VIEW v;");
    assert_refused(&linkwire, SERVE, &["a.sql, line 3"]);
    linkwire.write("a.sql", "-- Views\rCREATE SCHEMA s\rGO\rCREATE VIEW s.v AS SELECT 7\rGO\r");
    linkwire.restart();
    assert_eq!(linkwire.connect().row("TABLE s.v"), "7");
}

#[test]
fn failing_start_up_sql_stops_the_start_unless_a_source_is_down() {
    let (mut linkwire, source) = (Linkwire::stopped(), Source::postgres());
    linkwire.write("linkwire.toml", "startup_sql = 'a.sql'");
    linkwire.write("a.sql", "SELECT 1;\n\nCREATE VEIW v;");
    assert_refused(&linkwire, SERVE, &["a.sql, line 3"]);
    linkwire.write("a.sql", b"SELECT 'cr\xe8me'");
    assert_refused(&linkwire, SERVE, &["a.sql is not UTF-8"]);
    linkwire.write("a.sql", "CREATE SCHEMA s; CREATE SCHEMA s");
    assert_refused(&linkwire, SERVE, &["a.sql, statement 2", "IF NOT EXISTS"]);

    let (relay, link) = source.link_by_relay("shop");
    relay.down();
    linkwire.write("a.sql", format!("{link}; CREATE VIEW v AS SELECT * FROM shop...t"));
    linkwire.restart();
    assert!(linkwire.log().contains("the rest of the file is skipped"));
}

#[test]
fn check_tries_the_servers_of_the_config_and_of_the_data_folder() {
    let (mut linkwire, file, source) = (Linkwire::start(), Source::sqlite(), Source::postgres());
    let (relay, link) = source.link_by_relay("shop");
    linkwire.connect().run(&link);
    linkwire
        .write("linkwire.toml", format!("data_dir = 'data'\n[servers.file]\nwrapper = 'sqlite'\nurl = '{}'", file.url));
    let (succeeded, printed) = linkwire.command(CHECK);
    assert!(succeeded && printed.contains("ok      server \"file\"") && printed.contains("PostgreSQL"), "{printed}");
    linkwire.kill();
    let (succeeded, printed) = linkwire.command(CHECK);
    assert!(succeeded && printed.contains("PostgreSQL"), "{printed}");
    relay.down();
    assert_refused(&linkwire, CHECK, &["FAILED", "shop", "1 of 4 checks failed"]);
}

#[test]
fn check_says_how_to_mend_each_server() {
    let (linkwire, closed) = (Linkwire::stopped(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut cases = vec![
        ("postgres".into(), format!("postgresql://u@{closed}/db"), "Nothing listens there"),
        ("sqlserver".into(), format!("sqlserver://u:p@{closed}/db"), "Nothing listens there"),
        ("mysql".into(), format!("mysql://u@{}/db", silent.local_addr().unwrap()), "any firewall"),
        ("sqlite".into(), "missing.db".into(), "path of a SQLite file"),
    ];
    for (source, strict) in
        [(Source::postgres(), "sslmode=verify-full&sslrootcert"), (Source::mysql(), "ssl-mode=VERIFY_IDENTITY&ssl-ca")]
    {
        let strict = format!("{}?{strict}={}", source.url, source.certificate().display());
        cases.push((source.wrapper(), source.url.replace(PASSWORD, "wrong"), "Check the user and password"));
        cases.push((source.wrapper(), format!("{}_not", source.url), "Check the database's name"));
        cases.push((source.wrapper(), strict, "host name that its certificate has"));
    }
    for (wrapper, url, advice) in cases {
        let patience = if advice == "any firewall" { "100ms" } else { "1m" };
        linkwire.write(
            "linkwire.toml",
            format!("[servers.a]\nwrapper = '{wrapper}'\nurl = '{url}'\nconnect_timeout = '{patience}'"),
        );
        assert_refused(&linkwire, CHECK, &["FAILED", advice]);
    }
}

#[test]
fn shells_can_complete_the_commands() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let (succeeded, script) = Linkwire::stopped().command(&format!("completions {shell}"));
        assert!(succeeded && script.contains("reset-password") && script.contains("data-dir"), "{script}");
    }
}

#[test]
fn a_taken_port_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for command in ["serve", "demo"] {
        assert_refused(&Linkwire::stopped(), &format!("{command} --listen {address}"), &[&address, "already in use"]);
    }
}

#[test]
fn the_demos_queries_run_and_its_cache_follows_the_source() {
    let mut linkwire = Linkwire::stopped();
    for start in 1..=2 {
        let mut command = linkwire_command(linkwire.folder());
        command.arg("demo").env("TMPDIR", linkwire.folder());
        linkwire.launch(command);
        let (mut db, log) = (linkwire.connect(), linkwire.log());
        assert!(log.contains("The status page is at http://127.0.0.1:"));
        let queries = log.split("and try these:").nth(start).unwrap().split_once("Ctrl-C").unwrap().0;
        for query in queries.trim().split("\n\n") {
            assert!(!db.rows(query).is_empty(), "{query}");
        }
        let newest = db.row("SELECT max(id) FROM shop...orders");
        eventually(|| db.row(&format!("SELECT max(id) > {newest} FROM orders")), "t");
        assert!(linkwire.terminate().success());
    }
    assert_eq!(linkwire.folder().read_dir().unwrap().count(), 2, "only the rig's log and config are left");
}

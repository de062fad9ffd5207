//! Joins whose smaller side does not fit in `limits.query_memory`.

use crate::rig::{Linkwire, Source, Sql, eventually};

#[test]
fn every_kind_of_join_spills() {
    let tables = "
        CREATE TABLE a AS SELECT n, nullif(n % 50000, 9) AS k, repeat(md5(n::text), 12) AS pad FROM generate_series(1, 60000) n;
        CREATE TABLE b AS SELECT n, nullif(n + 20000, 30000) AS k, repeat(md5((n * 2)::text), 12) AS pad FROM generate_series(1, 60000) n";
    let (source, linkwire) = (Source::postgres(), Linkwire::with_config("[limits]\nquery_memory = '12MB'"));
    let mut db = linkwire.connect();
    source.run(tables);
    db.run(tables);
    let both = "SELECT count(*), sum(a.n), sum(b.n), sum(ascii(a.pad) * ascii(b.pad)) FROM a";
    for query in [
        format!("{both} JOIN b ON a.k = b.k"),
        format!("{both} LEFT JOIN b ON a.k = b.k AND ascii(a.pad) < ascii(b.pad)"),
        format!("{both} RIGHT JOIN b ON a.pad = b.pad"),
        format!("{both} FULL JOIN b ON a.pad = b.pad AND a.n % 4 = b.k % 4"),
        format!("{both} JOIN b ON a.pad = b.pad JOIN a c ON c.pad = b.pad"),
        "SELECT count(*), sum(n) FROM a WHERE pad IN (SELECT pad FROM b)".into(),
        "SELECT count(*), sum(n) FROM a WHERE pad NOT IN (SELECT pad FROM b WHERE n < 3000)".into(),
        "SELECT count(*), max(pad) FROM a WHERE k NOT IN (SELECT k FROM b)".into(),
        "SELECT count(*), max(pad) FROM a WHERE k NOT IN (SELECT k FROM b WHERE n = 1)".into(),
        "SELECT count(*), max(pad) FROM a WHERE k NOT IN (SELECT k FROM b WHERE n % 7 > 8)".into(),
        "SELECT count(*), sum(n) FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.pad = a.pad)".into(),
        "SELECT count(*), sum(n) FROM a WHERE n < 5 OR EXISTS (SELECT FROM b WHERE b.pad = a.pad)".into(),
        "SELECT count(*) FROM (SELECT pad FROM a INTERSECT SELECT pad FROM b) x".into(),
        "SELECT a.n, b.n FROM a JOIN b USING (pad) ORDER BY 1 DESC LIMIT 3".into(),
        "SELECT count(*) FROM (SELECT a.n FROM a JOIN b USING (pad) LIMIT 25000) x".into(),
    ] {
        assert_eq!(db.rows(&query), source.rows(&format!("SET work_mem = '256MB'; {query}")), "{query}");
    }
    let joined = "SELECT a.n, b.pad FROM a JOIN b USING (pad)";
    db.run(&format!("CREATE TABLE t AS {joined}; INSERT INTO t {joined}; CREATE MATERIALIZED VIEW m AS {joined}"));
    db.run("UPDATE a SET k = -1 FROM b WHERE a.pad = b.pad");
    let counts = "SELECT count(*) FROM t; SELECT count(*) FROM m; SELECT count(*) FROM a WHERE k = -1";
    assert_eq!(db.rows(counts), ["60000", "30000", "30000"]);
    eventually(|| std::fs::read_dir(linkwire.data_folder().join("spill")).unwrap().count(), 0);
}

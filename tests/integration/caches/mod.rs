//! Cached tables, from `CREATE` to `kill -9`.

mod bulk;
mod deltas;
mod durability;
mod faults;
mod fresh;
mod indexes;
mod keys;
mod layout;
mod options;
mod schedule;
mod short_path;
mod stalls;
mod stand_ins;
mod streams;
mod verification;

use postgres::Client;
use postgres::error::DbError;

use crate::rig::{Fails, Kind, Linkwire, Relay, Source, Sql};

/// The table that most tests cache. `stamp` stands for the source's timestamp type.
const SALE: &str = "id int PRIMARY KEY, amount int, changed stamp NULL";

const BY_STAMP: &str = "incremental_key = 'changed'";

/// A server that has one source linked as `src`, and a table there that `{t}` stands for in SQL.
struct Bench {
    db: Client,
    linkwire: Linkwire,
    /// None for SQLite.
    relay: Option<Relay>,
    source: Source,
    table: String,
}

impl Bench {
    fn new(source: Source, columns: &str) -> Self {
        Self::with_config(source, columns, "")
    }

    fn with_config(source: Source, columns: &str, config: &str) -> Self {
        let stamp = match source.kind {
            Kind::Postgres | Kind::Sqlite => " timestamp",
            Kind::Mysql => " datetime(6)",
            Kind::SqlServer => " datetime2(7)",
        };
        let table = source.table(&columns.replace(" stamp", stamp));
        let (relay, link) = match source.kind {
            Kind::Sqlite => (None, source.link("src")),
            _ => {
                let (relay, link) = source.link_by_relay("src");
                (Some(relay), link)
            }
        };
        let linkwire = Linkwire::with_config(config);
        let mut db = linkwire.connect();
        db.run(&link);
        Self { db, linkwire, relay, source, table }
    }

    /// One on each kind of source.
    fn all(columns: &str) -> impl Iterator<Item = Self> {
        Source::all()
            .into_iter()
            .inspect(|source| println!("on {:?}", source.kind))
            .map(|source| Self::new(source, columns))
    }

    /// One on each kind of source whose traffic can be counted.
    fn remote(columns: &str) -> impl Iterator<Item = Self> {
        Self::all(columns).filter(|bench| bench.relay.is_some())
    }

    /// Runs SQL at the source. `{now}` is its clock.
    #[track_caller]
    fn write(&self, sql: &str) {
        self.source.run(&self.at_source(sql));
    }

    fn at_source(&self, sql: &str) -> String {
        let now = match self.source.kind {
            Kind::Postgres => "localtimestamp",
            Kind::Mysql => "now(6)",
            Kind::Sqlite => "strftime('%Y-%m-%d %H:%M:%f', 'now')",
            Kind::SqlServer => "SYSDATETIME()",
        };
        sql.replace("{t}", &self.table).replace("{now}", now)
    }

    /// Inserts a row for each number from 1 to `rows`, which is `{n}` in `values`.
    fn fill(&self, rows: usize, values: &str) {
        let digit = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
        let places = 0..=(rows - 1).ilog10();
        let number: Vec<_> = places.clone().map(|place| format!("p{place}.d * {}", 10_u32.pow(place))).collect();
        let tables: Vec<_> = places.map(|place| format!("({digit}) p{place}")).collect();
        let numbers = format!("SELECT 1 + {} AS n FROM {}", number.join(" + "), tables.join(" CROSS JOIN "));
        let values = values.replace("{n}", "n");
        self.write(&format!("INSERT INTO {{t}} SELECT {values} FROM ({numbers}) numbers WHERE n <= {rows}"));
    }

    /// The statement that caches a query as `name`. It is loaded only on demand unless `options` say more.
    fn statement(&self, name: &str, options: &str, query: &str) -> String {
        let unset =
            ["refresh", "verify"].into_iter().filter(|option| !format!(" {options}").contains(&format!(" {option} =")));
        let options: Vec<_> = unset.map(|option| format!("{option} = 'manual'")).chain([options.into()]).collect();
        let options = options.join(", ");
        let query = query.replace("{t}", &format!("src...{}", self.table));
        format!("CREATE CACHED TABLE {name} WITH ({}) AS {query}", options.trim_end_matches(", "))
    }

    /// Caches a query as `c`.
    #[track_caller]
    fn cache(&mut self, options: &str, query: &str) {
        self.db.run(&self.statement("c", options, query));
    }

    #[track_caller]
    fn refuses(&mut self, options: &str, query: &str, state: &str, words: &str) -> DbError {
        let error = self.db.fails(&self.statement("refused", options, query), state, words);
        self.db.fails("SELECT * FROM refused", "42P01", "does not exist");
        error
    }

    /// The first two columns of `c`.
    #[track_caller]
    fn cached(&mut self) -> Vec<String> {
        let first_two = |row: &String| row.split('|').take(2).collect::<Vec<_>>().join("|");
        self.db.rows("SELECT * FROM c ORDER BY 1, 2").iter().map(first_two).collect()
    }

    /// Changes the source, refreshes `c` and returns what `cached` does.
    #[track_caller]
    fn after(&mut self, change: &str) -> Vec<String> {
        self.write(change);
        self.db.run("REFRESH CACHED TABLE c");
        self.cached()
    }

    /// The type, status and counts of the last load of `c`.
    #[track_caller]
    fn last_load(&mut self) -> String {
        self.db.row(
            "SELECT load_type, status, insert_count, update_count, delete_count FROM linkwire.control_table
             WHERE table_name = 'c' ORDER BY sno DESC LIMIT 1",
        )
    }

    /// Columns of the row of `c` in `linkwire.caches`.
    #[track_caller]
    fn status(&mut self, columns: &str) -> String {
        self.db.row(&format!("SELECT {columns} FROM linkwire.caches WHERE name = 'c'"))
    }

    #[track_caller]
    fn plan(&mut self, query: &str) -> String {
        self.db.rows(&format!("EXPLAIN {query}")).join("\n")
    }

    #[track_caller]
    fn assert_plan_has(&mut self, query: &str, words: &str) {
        let plan = self.plan(query);
        assert!(plan.contains(words), "{query}\nhas no {words:?} in\n{plan}");
    }

    /// The bytes that the source sends for a statement.
    #[track_caller]
    fn traffic(&mut self, sql: &str) -> usize {
        self.relay.as_ref().unwrap().received_during(|| self.db.run(sql))
    }

    fn relay(&self) -> &Relay {
        self.relay.as_ref().unwrap()
    }

    #[track_caller]
    fn assert_equals_source(&mut self) {
        let mut rows = |use_cache| {
            let mut rows = self.db.rows(&format!("SET linkwire.use_cache = {use_cache}; SELECT * FROM c"));
            rows.sort();
            rows
        };
        let (source, cache) = (rows("off"), rows("on"));
        let odd = |rows: &[String], others: &[String]| -> Vec<String> {
            rows.iter().filter(|row| others.binary_search(row).is_err()).take(5).cloned().collect()
        };
        assert!(source == cache, "missing {:?}, extra {:?}", odd(&source, &cache), odd(&cache, &source));
    }

    /// `kill -9`, and a new start.
    fn restart(&mut self) {
        self.linkwire.restart();
        self.db = self.linkwire.connect();
    }
}

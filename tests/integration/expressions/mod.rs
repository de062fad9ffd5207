//! Operators, casts and functions against real PostgreSQL: the same type, text and SQLSTATE.
//!
//! The `.sql` files list expressions with `;` between them. One that starts with `≈` is a quotient or
//! has no fixed scale, and need agree only to twelve digits.

use postgres::Client;

use crate::rig::{Answer, Fails, Linkwire, Source, Sql};

/// The same table in PostgreSQL and, through a view that computes everything locally, in linkwire.
struct Pair {
    ours: Client,
    theirs: Client,
    differences: Vec<String>,
    _servers: (Linkwire, Source),
}

impl Pair {
    fn new() -> Self {
        let (linkwire, oracle) = (Linkwire::start(), Source::oracle());
        let (mut ours, mut theirs) = (linkwire.connect(), oracle.client());
        theirs.run(include_str!("table.sql"));
        ours.run(&oracle.link("oracle"));
        ours.run("CREATE VIEW awkward AS SELECT * FROM oracle...awkward; SET linkwire.pushdown = off");
        let mut pair = Self { ours, theirs, differences: Vec::new(), _servers: (linkwire, oracle) };
        pair.set_zone("America/New_York");
        pair
    }

    fn set_zone(&mut self, zone: &str) {
        for client in [&mut self.ours, &mut self.theirs] {
            client.run(&format!("SET TimeZone = '{zone}'"));
        }
    }

    /// Puts each expression of `file` in place of the `{}` in each of `queries`.
    fn check_all(&mut self, file: &str, queries: &[&str]) {
        for expression in expressions(file) {
            queries.iter().for_each(|query| self.check(expression, query));
        }
    }

    fn check(&mut self, expression: &str, query: &str) {
        let (roughly, expression) = expression.strip_prefix('≈').map_or((false, expression), |rest| (true, rest));
        let (our_text, their_text) = expression.split_once(" => ").unwrap_or((expression, expression));
        let ours = answer(&mut self.ours, &query.replace("{}", our_text), roughly);
        let theirs = answer(&mut self.theirs, &query.replace("{}", their_text), roughly);
        let misspelt =
            matches!(&theirs, Answer::Error { state, .. } if state == "42601") && !expression.contains("to_char");
        assert!(!misspelt, "PostgreSQL cannot read {their_text}");
        // Which of several bad rows is met first is not defined, and one hides the good rows.
        if matches!(&theirs, Answer::Error { state, .. } if state.starts_with("22")) && query == EACH_ROW {
            let marked = format!("{}{expression}", if roughly { "≈" } else { "" });
            (1..=ROWS).for_each(|id| self.check(&marked, &format!("SELECT {{}} FROM awkward WHERE id = {id}")));
        } else if let Some(difference) = ours.difference(&theirs, true) {
            self.differences.push(format!("{}\n    {difference}", query.replace("{}", our_text)));
        }
    }

    fn finish(self) {
        assert!(
            self.differences.is_empty(),
            "{} answers differ:\n{}",
            self.differences.len(),
            self.differences.join("\n")
        );
    }
}

const ROWS: usize = 7;
const EACH_ROW: &str = "SELECT {} FROM awkward ORDER BY id";

fn expressions(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.starts_with("--")).flat_map(|line| line.split("; "))
}

/// Each value ends in a mark, so that no digits are excused unless `roughly` says so.
fn answer(client: &mut Client, sql: &str, roughly: bool) -> Answer {
    let mut answer = Answer::of(client, sql);
    if let Answer::Rows { rows, .. } = &mut answer {
        rows.iter_mut().for_each(|row| *row = if roughly { to_twelve_digits(row) } else { row.clone() } + "$");
    }
    answer
}

/// For a number or an array of them. Adding zero turns -0 into 0.
fn to_twelve_digits(value: &str) -> String {
    let round =
        |number: &str| number.parse::<f64>().map_or(number.to_owned(), |number| format!("{:.11e}", number + 0.0));
    value.trim_matches(['{', '}']).split(',').map(round).collect::<Vec<_>>().join(",")
}

#[test]
fn constants() {
    let mut pair = Pair::new();
    pair.check_all(include_str!("constants.sql"), &["SELECT {}"]);
    pair.finish();
}

#[test]
fn columns() {
    let mut pair = Pair::new();
    pair.check_all(include_str!("columns.sql"), &[EACH_ROW]);
    pair.finish();
}

#[test]
fn aggregates() {
    let mut pair = Pair::new();
    let queries = [
        "SELECT {} FROM awkward",
        "SELECT {} FROM awkward WHERE id < 0",
        "SELECT {} FROM awkward GROUP BY grp ORDER BY grp",
    ];
    pair.check_all(include_str!("aggregates.sql"), &queries);
    pair.finish();
}

#[test]
fn windows() {
    let mut pair = Pair::new();
    let frames = [
        "PARTITION BY grp ORDER BY id",
        "ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW",
        "ORDER BY id DESC ROWS BETWEEN 2 FOLLOWING AND 3 FOLLOWING",
        "ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    ];
    let queries = frames.map(|frame| format!("SELECT {{}} OVER ({frame}) FROM awkward ORDER BY id"));
    pair.check_all(include_str!("windows.sql"), &queries.each_ref().map(String::as_str));
    pair.finish();
}

#[test]
fn tsql_names() {
    let mut pair = Pair::new();
    pair.set_zone("UTC");
    pair.check_all(include_str!("tsql.sql"), &["SELECT {} AS value FROM awkward ORDER BY id"]);
    pair.finish();
}

#[test]
fn parameters_take_the_types_that_postgresql_gives_them() {
    let mut pair = Pair::new();
    let uses = "i2 = $1; $1 < n; v = $1; c = $1; t LIKE $1; d + $1::int; ts > $1; ts + $1; f4 * $1; i8 IN ($1, $2); \
        i4 = ANY ($1); coalesce($1, n); $1::varchar(3); substr(t, $1, $2); round(n, $1); date_trunc($1, tz); t || $1; \
        i4 BETWEEN $1 AND $2; $1; jb -> $1; lag(n, $1) OVER (); string_agg(t, $1); to_char(d, $1); greatest(i4, $1)";
    for expression in expressions(uses) {
        let types = |client: &mut Client| {
            let statement = client.prepare(&format!("SELECT {expression} FROM awkward")).expect(expression);
            (statement.params().to_vec(), statement.columns()[0].type_().clone())
        };
        assert_eq!(types(&mut pair.ours), types(&mut pair.theirs), "{expression}");
    }
}

#[test]
fn nesting_does_not_multiply_an_expression() {
    let mut pair = Pair::new();
    pair.check(
        &(0..20).fold("i4".to_owned(), |inner, level| format!("coalesce(nullif({inner}, {level}), 7)")),
        EACH_ROW,
    );
    pair.finish();
}

#[test]
fn what_cannot_be_answered_rightly_is_refused() {
    let db = &mut Pair::new();
    db.ours.fails("SELECT lenght(t) FROM awkward", "42883", "Did you mean \"length\"?");
    db.ours.fails("SELECT t + v FROM awkward", "42883", "use ||");
    db.ours.fails("SELECT b = 1 FROM awkward", "42883", "true or false");
    db.ours.fails("SELECT wide * wide * wide FROM awkward", "22003", "overflows numeric");
    db.ours.fails("SELECT bare * 1e-35 FROM awkward", "22003", "more than 36 decimal places");
    db.ours.fails("SELECT 1e308", "22003", "76 digits");
    db.ours.fails("SELECT f8::numeric FROM awkward", "0A000", "NaN or infinite");
    db.ours.fails(r"SELECT t ~ '(.)\1' FROM awkward", "0A000", "back references");
    db.ours.fails("SELECT ARRAY[ints] FROM awkward", "0A000", "more than one dimension");
    db.ours.fails("SELECT generate_series(1, 2000000000)", "54000", "20000000");
    db.ours.fails("SELECT repeat(t, 100000000) FROM awkward", "54000", "64 MiB");
}

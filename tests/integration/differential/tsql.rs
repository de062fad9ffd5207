//! Generated T-SQL batches, answered by the engine at `LINKWIRE_TEST_SQLSERVER_URL` and by linkwire.
//!
//! Every value is converted to text in the batch, so its scale, padding and rounding show its type too.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::setting;
use crate::rig::{Fails, Linkwire, Source};

const PRELUDE: &str = "\
DECLARE @i int = 7, @z int, @n decimal(7,3) = -12.345, @m money = 19.995, @t varchar(8) = 'Ab c ', @c char(4) = 'ab',
  @d datetime = '20240229 23:59:59.997', @e datetime2(3) = '20231231 12:30:45.678';
DECLARE @r TABLE (id int PRIMARY KEY, i int, s smallint, b bigint, f bit, n decimal(9,2), w decimal(18,6), m money,
  t varchar(10), u nvarchar(10), c char(5), d datetime, e datetime2(3), y date);
INSERT @r VALUES
  (1, 0, 3, 5000000000, 1, 2.50, 0.000125, 10.005, 'abc', N'ABC', 'ab', '20240131 10:00', '20240131 10:00:00.005', '20240131'),
  (2, -7, -40, -1, 0, -0.75, 1234.5, -3.3333, 'ABC ', N'äb', 'AB', '19991231 23:59:59.997', '20000101', '20000229'),
  (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
  (4, 12, 12, 12, 1, 12, 12, 12, '', N'', '', '19000101', '19000101', '19000101'),
  (5, 1000, 255, 7, 0, 999.99, -0.5, 0, 'b a', N'Zeta', 'zz9', '20240303 00:00:00.003', '20240303 18:45:30.5', '20241231');
";

/// What each letter in angle brackets may become: a leaf, or a form with more letters in it.
///
/// Babelfish departs from Microsoft's documentation in the forms marked `!`, so it is not asked those. It turns NULL
/// into 0, cuts off money, passes over a cast's scale, or compares text exactly.
const GRAMMAR: [(char, &str, &str); 6] = [
    (
        'i',
        "i; s; id; b; @i; @z; 0; 1; 2; (-3); 10",
        "(<i> + <i>); (<i> - <i>); (<i> * <i>); (<i> / <k>); (<i> % <k>); !(<i> & 6); !(<i> ^ id); ABS(<i>); !SIGN(<i>); \
        !CAST(<n> AS int); CAST(f AS int); ISNULL(<i>, <n>); COALESCE(<i>, <i>); NULLIF(<i>, <k>); IIF(<b>, <i>, <i>); \
        LEN(<t>); CHARINDEX(<l>, <t>); DATEPART(<p>, <d>); DATEDIFF(<q>, <d>, <d>); YEAR(<d>); DAY(<d>); \
        POWER(id, <k>); !ROUND(<i>, -1); (<i> + '4'); !TRY_CAST(<t> AS int); CASE WHEN <b> THEN <i> END",
    ),
    (
        'n',
        "n; w; m; @n; @m; 2.5; 0.125; (-1.50)",
        "(<n> + <n>); (<n> - <i>); (<n> * <n>); (<n> * <i>); (<n> / <k>); (<n> / 0.7); ABS(<n>); CEILING(<n>); FLOOR(<n>); \
        ROUND(<n>, 1); ROUND(<n>, 1, 1); !CAST(<n> AS decimal(12,1)); CAST(<i> AS decimal(14,3)); CAST(<n> AS money); \
        ISNULL(<n>, <n>); COALESCE(<n>, <n>); IIF(<b>, <n>, <n>)",
    ),
    (
        't',
        "t; u; c; @t; @c; 'ab'; 'B'; ''; N'Äb '",
        "(<t> + <t>); !CONCAT(<t>, <i>); UPPER(<t>); LOWER(<t>); LTRIM(<t>); RTRIM(<t>); LEFT(<t>, <k>); RIGHT(<t>, <k>); \
        SUBSTRING(<t>, <k>, <k>); REPLACE(<t>, <l>, 'X'); REVERSE(<t>); STUFF(<t>, <k>, 1, '_'); REPLICATE(<t>, 2); \
        CAST(<t> AS char(3)); CAST(<t> AS varchar(2)); CAST(<i> AS varchar); !ISNULL(<t>, 'unknown'); COALESCE(<t>, <t>); \
        NULLIF(<t>, <t>); IIF(<b>, <t>, <t>); CONVERT(varchar(30), CAST(<d> AS datetime), <s>); DATENAME(month, <d>)",
    ),
    (
        'd',
        "d; e; y; @d; @e",
        "DATEADD(day, <k>, <d>); DATEADD(month, -<k>, <d>); DATEADD(year, <k>, <d>); DATEADD(minute, <k>, d); \
        DATEADD(ms, <k>, d); DATEADD(ms, <k>, e); !EOMONTH(<d>); CAST(<d> AS date); CAST(<d> AS datetime); \
        CAST(<d> AS smalldatetime); CAST(<d> AS datetime2(1)); (d + <k>); ISNULL(<d>, '20200202'); IIF(<b>, <d>, <d>)",
    ),
    (
        'b',
        "f = 1; i > 0; t = u; c = 'AB'; n IS NULL",
        "<i> <c> <i>; <n> <c> <n>; <n> <c> <i>; <t> <c> <t>; <t> = <t>; <d> <c> <d>; <d> <c> '20240131'; \
        <t> LIKE 'a%'; <t> LIKE '%[b-c]'; <t> LIKE '_B%'; !<t> IN ('ABC', 'ab ', ''); <i> BETWEEN <i> AND <i>; \
        <t> IS NULL; NOT (<b>); (<b> AND <b>); (<b> OR <b>); <t> IN (SELECT t FROM @r); \
        <t> COLLATE Latin1_General_CS_AS = 'abc'",
    ),
    (
        'a',
        "COUNT(*); COUNT(DISTINCT t); COUNT(DISTINCT c)",
        "SUM(<i>); AVG(<i>); SUM(<n>); AVG(<n>); MIN(<i>); MAX(<n>); COUNT(<t>); COUNT(DISTINCT <t>); LEN(MAX(<t>))",
    ),
];

/// The letters that stand for one of a few words.
const WORDS: [(char, &str); 6] = [
    ('k', "1; 2; 3"),
    ('l', "'b'; 'A'; 'bc'"),
    ('c', "=; <>; <; <=; >; >="),
    ('p', "year; quarter; month; dayofyear; day; week; weekday; iso_week"),
    ('q', "year; !quarter; month; day"),
    ('s', "1; 23; 101; 103; 104; 108; 112; 120; 121"),
];

/// A capital stands for a value of its small letter as text.
const STATEMENTS: &str = "\
SELECT id AS o, <I>, <N> FROM @r ORDER BY id; SELECT id, <T>, <D> FROM @r ORDER BY id; SELECT <I>, <T> FROM @r ORDER BY id; \
SELECT <N>, <D> FROM @r ORDER BY id; SELECT id FROM @r WHERE <b> ORDER BY id; SELECT <A>, <A> FROM @r WHERE <b>; \
SELECT id FROM (SELECT id, <t> AS k FROM @r) x ORDER BY k, id; SELECT id FROM (SELECT id, <n> AS k FROM @r) x ORDER BY k DESC, id; \
SELECT MIN(id), COUNT(*) FROM (SELECT id, <t> AS k FROM @r) x GROUP BY k ORDER BY 1; \
SELECT x.id, z.id FROM (SELECT id, <t> AS k FROM @r) x JOIN (SELECT id, <t> AS k FROM @r) z ON x.k = z.k ORDER BY 1, 2; \
UPDATE @r SET i = n * <k>, n = CEILING(<n>), d = <d> WHERE <b> SELECT @@ROWCOUNT SELECT i, CAST(n AS varchar), CONVERT(varchar, d, 121) FROM @r ORDER BY id; \
DELETE FROM @r WHERE <b> SELECT id FROM @r ORDER BY id; \
SELECT @i = w * <k>, @t = <t>, @d = <d> FROM @r WHERE id = <k> SELECT @i, @t + '|', CONVERT(varchar, @d, 121)";

struct Generator {
    random: StdRng,
    for_babelfish: bool,
}

impl Generator {
    fn one_of(&mut self, choices: &'static str) -> &'static str {
        let fitting = choices.split("; ").filter(|choice| !(self.for_babelfish && choice.starts_with('!')));
        fitting.collect::<Vec<_>>().choose(&mut self.random).unwrap().trim_start_matches('!')
    }

    fn expand(&mut self, form: &str, depth: usize) -> String {
        let slot =
            form.as_bytes().windows(3).position(|it| it[0] == b'<' && it[1].is_ascii_alphabetic() && it[2] == b'>');
        let Some(at) = slot else { return form.into() };
        let letter = char::from(form.as_bytes()[at + 1]);
        let filled = match (letter, GRAMMAR.iter().find(|(own, ..)| *own == letter)) {
            ('T', _) => self.expand("'[' + CAST(<t> AS nvarchar(99)) + ']'", depth),
            ('D', _) => self.expand("CONVERT(varchar(40), <d>, 121)", depth),
            ('I' | 'N' | 'A', _) => {
                self.expand(&format!("CAST(<{}> AS varchar(50))", letter.to_ascii_lowercase()), depth)
            }
            (_, Some((_, leaves, forms))) => {
                let is_leaf = depth == 0 || self.random.random_bool(0.2);
                let form = self.one_of(if is_leaf { leaves } else { forms });
                self.expand(form, depth.saturating_sub(1))
            }
            (_, None) => self.one_of(WORDS.iter().find(|(own, _)| *own == letter).unwrap().1).into(),
        };
        format!("{}{filled}{}", &form[..at], self.expand(&form[at + 3..], depth))
    }
}

fn statement(seed: u64, for_babelfish: bool) -> String {
    let mut generator = Generator { random: StdRng::seed_from_u64(seed), for_babelfish };
    let form = generator.one_of(STATEMENTS);
    generator.expand(form, 1 + seed as usize % 3)
}

fn seeds() -> std::ops::Range<u64> {
    let first = setting("LINKWIRE_TEST_SEED", 1);
    first..first + setting("LINKWIRE_TEST_QUERIES", 200)
}

#[test]
fn a_generated_batch_runs_or_fails_on_a_value() {
    let linkwire = Linkwire::start();
    let mut own = linkwire.connect();
    for seed in seeds() {
        let statement = statement(seed, false);
        if let Err(error) = own.try_rows(&format!("{PRELUDE}{statement}")) {
            assert!(error.code().code().starts_with("22"), "seed {seed}: {statement}\n{error}");
        }
    }
}

/// Babelfish shows a number or a time with PostgreSQL's digits, so there only the values are compared.
fn is_near(seen: &[String], expected: &[String]) -> bool {
    let is_near = |(a, b): (&str, &str)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(x), Ok(y)) if a.contains('.') || b.contains('.') => (x - y).abs() <= 0.006 + x.abs() * 1e-5,
        _ => a == b || a.contains('.') && a.trim_end_matches('0').trim_end_matches('.') == b,
    };
    let (seen, expected) = (seen.join("|"), expected.join("|"));
    seen.matches('|').count() == expected.matches('|').count() && seen.split('|').zip(expected.split('|')).all(is_near)
}

#[test]
#[ignore = "needs a SQL Server at LINKWIRE_TEST_SQLSERVER_URL"]
fn a_generated_batch_means_what_it_means_at_a_sql_server() {
    let (linkwire, source) = (Linkwire::start(), Source::expect_sqlserver());
    let (mut own, mut engine) = (linkwire.connect(), source.connect());
    let (is_babelfish, mut compared, mut differing) = (source.is_babelfish(), 0, 0);
    for seed in seeds() {
        let statement = statement(seed, is_babelfish);
        let batch = format!("{PRELUDE}{statement}");
        match (own.try_rows(&batch), engine.answer(&batch)) {
            (Err(_), Err(_)) => {}
            (Ok(seen), Ok(expected)) if seen == expected || is_babelfish && is_near(&seen, &expected) => compared += 1,
            (Ok(_), Err(why)) if is_babelfish && why.contains("nondeterministic collations") => {}
            (seen, expected) => {
                let seen = seen.map_err(|error| error.message().to_owned());
                println!("seed {seed}: {statement}\n    linkwire {seen:?}\n    engine   {expected:?}");
                differing += 1;
            }
        }
    }
    assert!(differing == 0, "{differing} of {} batches differ", seeds().count());
    assert!(compared * 2 > seeds().count(), "only {compared} batches gave rows");
}

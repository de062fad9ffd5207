//! Generated statements with extreme limits, sizes and nestings, from a user without grants and under a small budget.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::{MAX_RESIDENT, list, small_server};
use crate::rig::{Raw, Sql};

/// The forms of each kind of part. `{i}` is an integer, `{t}` a text, `{a}` an array, `{j}` JSON, `{n}` a numeric, `{d}`
/// a time, `{b}` a condition, `{v}` any of these, `{r}` rows with the columns `g` and `s`, and `{c}` a constant number.
/// The forms before the `--` hold no deeper part.
const GRAMMAR: &str = r#"
c: 0 ;; 1 ;; 2 ;; 3 ;; -1 ;; 100 ;; 8193 ;; 70000 ;; 1000000 ;; 30000000 ;; 2147483647 ;; (-2147483648) --
l: {c} ;; 100000000000000 ;; 9223372036854775807 --
i: {c} ;; g ;; g ;; g % 3 ;; g * 1000 -- length({t}) ;; cardinality({a}) ;; strpos({t}, {t}) ;; {i} / 2 ;; ({i} << {i}) ;;
   regexp_count({t}, {p}) ;; (SELECT count(*)::int FROM {r}) ;; CASE WHEN {b} THEN {i} END ;; width_bucket({n}, 0, 9, {i}) ;;
   charindex({t}, {t}, {i}) ;; patindex({t}, {t}) ;; array_position({a}, {t}) ;; datediff(second, {d}, {d}) ;; scale({n})
p: 'a' ;; '' ;; '(a|b)*c' ;; '(\w*){50}x' ;; '.' -- repeat('(a?)', {i}) ;; {t} ;; '\w{' || {i} || '}'
t: s ;; s ;; 'a' ;; '%a_' ;; '9,' ;; repeat('ab', {c}) ;; repeat('1,', {c}) ;; repeat(s, {c}) -- {t} || {t} ;; repeat({t}, {i}) ;;
   lpad({t}, {i}, {t}) ;; replace({t}, {t}, {t}) ;; regexp_replace({t}, {p}, {t}, 'g') ;; ({v})::text ;; translate({t}, {t}, {t}) ;;
   format('%*s', {i}, {t}) ;; array_to_string({a}, {t}) ;; to_char({n}, {t}) ;; to_char({d}, {t}) ;; btrim({t}, {t}) ;; reverse({t}) ;;
   encode({t}::bytea, 'hex') ;; quote_literal({t}) ;; substr({t}, {i}, {i}) ;; overlay({t} placing {t} from {i}) ;; space({i}) ;;
   split_part({t}, {t}, {i}) ;; concat_ws({t}, {v}, {v}, {v}) ;; str({n}, {i}, {i}) ;; stuff({t}, {i}, {i}, {t}) ;; initcap({t}) ;;
   ({t})::char(10000000) ;; (SELECT string_agg(s, ',') FROM {r}) ;; (SELECT s FROM {r} ORDER BY s LIMIT 1) ;; format({n}, {t}) ;;
   substring({t} from {p}) ;; try_cast({t} AS numeric)::text ;; to_date({t}, {t})::text ;; to_number({t}, {t})::text
a: ARRAY[s, s] ;; string_to_array(repeat('a', {c}), NULL) -- string_to_array({t}, {t}) ;; ({a} || {a}) ;; ARRAY[{t}, {t}] ;;
   regexp_split_to_array({t}, {p}) ;; ({a})[{i}:{i}] ;; array_replace({a}, {t}, {t}) ;; ARRAY(SELECT s FROM {r}) ;;
   ('{' || {t} || 'x}')::text[] ;; array_remove({a}, {t})
j: to_jsonb(s) ;; ('[' || repeat('1,', {c}) || '1]')::jsonb ;; (repeat('[', {c}) || repeat(']', {c}))::jsonb -- to_jsonb({v}) ;;
   ({j} || {j}) ;; jsonb_build_object({t}, {v}) ;; ({j} -> {i}) ;; ({j} - {a}) ;; (SELECT jsonb_agg(s) FROM {r}) ;; ({j} #> {a}) ;;
   ('[1e' || {i} || ']')::jsonb ;; repeat('9', {i})::jsonb
n: 1.5 ;; g::numeric ;; {l}::numeric ;; 1e70 -- round({n}, {i}) ;; power({n}, {n}) ;; exp({n}) ;; factorial({i}) ;; {n} * {n} ;;
   {n} / {n} ;; repeat('9', {i})::numeric ;; ('1e' || {i})::numeric ;; ln({n}) ;; sqrt({n}) ;; trunc({n}, {i})
d: now()::timestamp ;; timestamp '0001-01-01' -- {d} + {i} * interval '1 day' ;; dateadd(year, {i}, {d}) ;; ({t})::timestamp ;;
   date_bin({i} * interval '1 us', {d}, {d}) ;; to_timestamp({l})::timestamp
b: g > 1 ;; true ;; s <> '' -- {t} LIKE {t} ;; {t} ILIKE {t} ;; {t} ~ {p} ;; {t} SIMILAR TO {t} ;; {a} @> {a} ;; {a} && {a} ;;
   {j} @> {j} ;; {j} < {j} ;; {j} ?| {a} ;; {t} = ANY ({a}) ;; {t} < ALL ({a}) ;; g IN (SELECT g FROM {r}) ;; ({b} OR {b}) ;;
   s NOT IN (SELECT s FROM {r}) ;; EXISTS (SELECT FROM {r} WHERE g < {i}) ;; {a} = {a}
v: g ;; s -- {i} ;; {t} ;; {a} ;; {j} ;; {n} ;; {d} ;; {b}
f: ROWS {l} PRECEDING ;; ROWS BETWEEN {l} PRECEDING AND {l} FOLLOWING ;; RANGE UNBOUNDED PRECEDING ;; GROUPS {c} PRECEDING ;;
   RANGE BETWEEN {c} PRECEDING AND UNBOUNDED FOLLOWING --
w: max(s) ;; string_agg(s, s) ;; array_agg(s) ;; lag(s, {c}) ;; ntile({c}) ;; nth_value(s, {c}) ;; json_agg(s) ;; avg(g) ;; last_value(s) --
z: count(DISTINCT s) ;; string_agg(s, s ORDER BY s) ;; array_agg(DISTINCT s) ;; max(s) ;; mode() WITHIN GROUP (ORDER BY s) ;;
   percentile_disc(0.5) WITHIN GROUP (ORDER BY s) ;; jsonb_object_agg(s, s) ;; percentile_cont(0.5) WITHIN GROUP (ORDER BY g) --
r: (SELECT g, g::text AS s FROM generate_series(1, {c}) g) x ;; (SELECT g, repeat('x', {c}) || g AS s FROM generate_series(1, {c}) g) x ;;
   (SELECT 1 AS g, 'a' AS s) x ;; (SELECT g, 'ab' AS s FROM generate_series(1, 9000) g) x -- ({q}) x
q: SELECT g, s FROM {r} ;; SELECT DISTINCT g, s FROM {r} ORDER BY 1 LIMIT {l} -- SELECT {i} AS g, ({v})::text AS s FROM {r} ;;
   SELECT g, s FROM {r} WHERE {b} ;; SELECT g, {t} AS s FROM {r} ORDER BY 2 LIMIT {l} OFFSET {l} ;; SELECT DISTINCT ON (s) g, s FROM {r} ;;
   SELECT g, ({w} OVER (ORDER BY g {f}))::text AS s FROM {r} ;; SELECT g, ({w} OVER (PARTITION BY g % 2))::text AS s FROM {r} ;;
   SELECT g % 2 AS g, ({z})::text AS s FROM {r} GROUP BY 1 ;; SELECT 1 AS g, ({z})::text AS s FROM {r} ;;
   SELECT g, max(s) AS s FROM {r} GROUP BY CUBE (g, s, g + 1, g + 2, g + 3, g + 4, g + 5, g + 6) ;;
   SELECT g, s || u AS s FROM {r} JOIN (SELECT g AS h, s AS u FROM {r}) y ON g % 2 = h % 2 ;;
   SELECT g, u AS s FROM {r} FULL JOIN (SELECT g AS h, s AS u FROM {r}) y ON s = u ;;
   SELECT g, u AS s FROM {r} LEFT JOIN (SELECT g AS h, s AS u FROM {r}) y ON s < u ;;
   SELECT g, s || e AS s FROM {r}, unnest({a}) WITH ORDINALITY y (e, o) ;; SELECT g, e::text AS s FROM {r}, jsonb_array_elements({j}) e ;;
   SELECT h AS g, s FROM {r}, generate_series({i}, {i}) h ;; SELECT g, u AS s FROM {r}, LATERAL (SELECT {t} AS u LIMIT {l}) y ;;
   ({q}) UNION ({q}) ;; ({q}) UNION ALL ({q}) ;; ({q}) EXCEPT ALL ({q}) ;; ({q}) INTERSECT ({q}) ;;
   WITH RECURSIVE k AS (SELECT g, s::text FROM {r} UNION SELECT {i}, ({t})::text FROM k) SELECT * FROM k
s: {q} ;; {q} ;; {q} ;; {q} ;; SELECT count(*), max(s) FROM ({q}) y ;; EXPLAIN ANALYZE {q} ;; COPY ({q}) TO STDOUT ;;
   BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR {q}; COMMIT; FETCH ABSOLUTE {l} c; FETCH BACKWARD {l} c ;;
   CREATE TEMP TABLE t AS {q}; CREATE INDEX ON t (s); UPDATE t SET s = {t}; ALTER TABLE t ADD d text DEFAULT repeat('x', {c}) ;;
   CREATE TEMP TABLE t (g int PRIMARY KEY, s text); INSERT INTO t {q} ON CONFLICT DO NOTHING; DELETE FROM t WHERE {b} RETURNING {v} ;;
   DECLARE @s text = 'a' WHILE len(@s) < {l} SET @s = @s + (SELECT max(s) FROM {r}) --
"#;

struct Generator {
    dice: StdRng,
    forms: Vec<(char, Vec<&'static str>, usize)>,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let starts: Vec<_> =
            GRAMMAR.match_indices('\n').filter(|(at, _)| !GRAMMAR[at + 1..].starts_with(' ')).collect();
        let rule = |bounds: &[(usize, &str)]| {
            let (kind, forms) = GRAMMAR[bounds[0].0 + 1..bounds[1].0].split_once(':').unwrap();
            let (shallow, deep) = forms.split_once("--").unwrap();
            let all = shallow.split(";;").chain(deep.split(";;")).map(str::trim).filter(|form| !form.is_empty());
            (kind.parse().unwrap(), all.collect(), shallow.split(";;").count())
        };
        Self { dice: StdRng::seed_from_u64(seed), forms: starts.windows(2).map(rule).collect() }
    }

    fn part(&mut self, kind: char, depth: usize) -> String {
        let (_, forms, shallow) = self.forms.iter().find(|rule| rule.0 == kind).unwrap();
        let form = *forms[..if depth == 0 { *shallow } else { forms.len() }].choose(&mut self.dice).unwrap();
        let (mut text, mut rest) = (String::new(), form);
        while let Some(at) = rest.as_bytes().windows(3).position(|three| three[0] == b'{' && three[2] == b'}') {
            text += &rest[..at];
            text += &self.part(rest.as_bytes()[at + 1].into(), depth.saturating_sub(1));
            rest = &rest[at + 3..];
        }
        text + rest
    }

    /// One form, repeated beside itself or inside itself.
    fn repeated(&mut self) -> String {
        let count = *[5, 30, 90, 190, 900, 5_000, 60_000].choose(&mut self.dice).unwrap();
        let (value, condition, query) = (self.part('v', 2), self.part('b', 1), self.part('q', 1));
        let from = "FROM (SELECT g, 'a' AS s FROM generate_series(1, 9000) g) x";
        let count = count.min(4_000_000 / (value.len() + condition.len() + query.len()));
        let nested =
            |start: &str, inside: &str, end: &str| [start.repeat(count), inside.into(), end.repeat(count)].concat();
        match self.dice.random_range(0..10) {
            0 => format!("SELECT {} {from}", list(count, |_| value.clone(), ", ")),
            1 => format!("SELECT 1 {from} WHERE {}", list(count, |n| format!("g <> {n} AND {condition}"), " OR ")),
            2 => list(
                count,
                |_| format!("({query})"),
                ["UNION", "EXCEPT ALL", "INTERSECT"].choose(&mut self.dice).unwrap(),
            ),
            3 => format!("SELECT {} {from}", nested("(SELECT ", &value, ")")),
            4 => nested("SELECT g + g AS g, s || s AS s FROM (", &query, ") x WHERE g > 0"),
            5 => format!("SELECT {} {from}", nested("coalesce(nullif(", &value, ", NULL), NULL)")),
            6 => {
                let step = |n| format!("w{} AS (SELECT a.g, b.s FROM w{n} a JOIN w{n} b USING (g))", n + 1);
                format!("WITH w0 AS ({query}), {} SELECT * FROM w{count}", list(count, step, ", "))
            }
            7 => format!(
                "SELECT 1 FROM ({query}) x {}",
                list(count, |n| format!("LEFT JOIN ({query}) x{n} USING (g)"), " ")
            ),
            8 => format!("SELECT {} {from}", nested(&format!("CASE WHEN {condition} THEN "), "1", " END")),
            _ => format!(
                "SELECT 1 {from} WHERE {}",
                nested("g IN (SELECT g FROM generate_series(1, 2) h WHERE ", &condition, ")")
            ),
        }
    }

    fn statement(&mut self) -> String {
        let depth = self.dice.random_range(2..6);
        if self.dice.random_ratio(1, 6) { self.repeated() } else { self.part('s', depth) }
    }
}

/// Each round has its own seed, so `LINKWIRE_TEST_SEED` with one round repeats a statement.
#[test]
fn extreme_statements_get_an_answer_or_an_ordinary_error() {
    let number = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (first, rounds) = (number("LINKWIRE_TEST_SEED", 1), number("LINKWIRE_TEST_ROUNDS", 150));
    let linkwire = small_server();
    linkwire.new_user("ann").run("ALTER ROLE ann SET statement_timeout = '300ms'");
    let mut bystander = linkwire.connect();
    bystander.run("CREATE TABLE kept (id int PRIMARY KEY, n int); INSERT INTO kept VALUES (1, 0)");
    let (is_over, mut faults) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in (1..).take_while(|_| !is_over.load(SeqCst)) {
                assert_eq!(bystander.row("UPDATE kept SET n = n + 1 WHERE id = 1 RETURNING n"), n.to_string());
                thread::sleep(Duration::from_millis(50));
            }
        });
        let mut ann = Raw::log_in(linkwire.port, "ann", "linkwire");
        for seed in first..first + rounds {
            let (statement, started) = (Generator::new(seed).statement(), Instant::now());
            let outcome = ann.query(&statement).outcome();
            println!("{seed} {:.1?} {outcome} {:.80}", started.elapsed(), std::mem::take(&mut ann.last_error));
            let peak = if outcome == "closed" { 0 } else { linkwire.take_peak_memory() };
            if ["closed", "error XX000"].contains(&outcome.as_str()) || peak > MAX_RESIDENT || rounds == 1 {
                println!("{statement:.1500}");
            }
            if ["closed", "error XX000"].contains(&outcome.as_str()) || peak > MAX_RESIDENT {
                faults.push(format!("seed {seed}: {outcome} at {peak} MB"));
            }
            if outcome == "closed" {
                break;
            }
            ann.query("ROLLBACK").outcome();
            ann.query("CLOSE ALL; DROP TABLE IF EXISTS t").outcome();
        }
        is_over.store(true, SeqCst);
    });
    assert!(faults.is_empty(), "{faults:#?}");
}

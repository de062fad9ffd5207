//! Random queries with one right answer: whatever has a limit is ordered by all its columns.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::expression::TYPES;
use super::tables::{Column, TABLES, Ty, columns};
use crate::rig::Kind;

/// The columns that an expression may use.
pub type Scope = Vec<(String, Ty)>;

pub struct Generator {
    random: StdRng,
    pub columns: &'static [Column],
    aliases: usize,
    /// How many more subqueries, derived tables and set operations the statement may have.
    nested: usize,
}

/// PostgreSQL's own types that a result may have. linkwire sends them as `text`.
pub const SHOWN: [&str; 4] = ["level", "inet", "timetz", "daterange"];

fn aggregates(ty: Ty) -> &'static str {
    match ty {
        Ty::Int => {
            "count(*); count(*); count(<x>); count(DISTINCT <x>); count(*) FILTER (WHERE <b>); \
            sum((<i> % 1000)::int); min(<i>); max(<i>)"
        }
        Ty::Numeric => {
            "sum(<n>); sum(DISTINCT <n>); sum((<i>)::bigint); round(avg(<n>), 6); round(avg(<i>), 3); \
            min(<n>); max(<n>); sum(<n>) FILTER (WHERE <b>)"
        }
        Ty::Float => "sum(<f>); min(<f>); max(<f>); floor(avg(<f>) * 8)",
        Ty::Text => "min(<t>); max(<t>); max(<t>) FILTER (WHERE <b>)",
        Ty::Bool => "bool_and(<b>); bool_or(<b>); (count(*) <comparison> <k>)",
        Ty::Date => "min(<d>); max(<d>)",
        Ty::Timestamp => "min(<s>); max(<s>)",
        Ty::Own("daterange") => "max((<x>)::text)::daterange",
        Ty::Own(_) => "min(<x>); max(<x>)",
    }
}

/// Peers share a value in all of these, so ties in the order do not matter.
fn windows(ty: Ty) -> Option<&'static str> {
    match ty {
        Ty::Int => Some(
            "rank() OVER (PARTITION BY <t> ORDER BY <x>); dense_rank() OVER (ORDER BY <x> DESC); \
            count(<i>) OVER (PARTITION BY <x>)",
        ),
        Ty::Numeric => Some("sum(<n>) OVER (ORDER BY <x>); max(<n>) OVER (PARTITION BY <x>)"),
        _ => None,
    }
}

impl Generator {
    pub fn new(kind: Kind, seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), columns: columns(kind), aliases: 0, nested: seed as usize % 4 }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn may_nest(&mut self, probability: f64) -> bool {
        let nests = self.nested > 0 && self.chance(probability);
        self.nested -= usize::from(nests);
        nests
    }

    pub fn any_type(&mut self) -> Ty {
        let own: Vec<Ty> = self.columns.iter().map(|column| column.1).filter(|ty| matches!(ty, Ty::Own(_))).collect();
        if !own.is_empty() && self.chance(0.4) { self.pick(&own) } else { self.pick(&TYPES) }
    }

    /// The types of a result. Values that are equal must print alike, or a group could be shown by any of them.
    fn types(&mut self, at_most: usize) -> Vec<Ty> {
        let count = self.random.random_range(1..=at_most);
        let is_shown = |ty: &Ty| !matches!(ty, Ty::Own(own) if !SHOWN.contains(own));
        std::iter::repeat_with(|| self.any_type()).filter(is_shown).take(count).collect()
    }

    /// A query, and whether the order of its rows is defined.
    pub fn statement(&mut self) -> (String, bool) {
        let (types, ordered) = (self.types(3), self.chance(0.4));
        (self.query(&types, &Scope::new(), ordered), ordered)
    }

    fn query(&mut self, types: &[Ty], outer: &Scope, ordered: bool) -> String {
        let mut sql = self.select(types, outer);
        if self.may_nest(0.15) {
            let operation = self.one_of("UNION; UNION ALL; INTERSECT; EXCEPT; INTERSECT ALL; EXCEPT ALL");
            sql = format!("{sql} {operation} {}", self.select(types, outer));
        }
        if ordered {
            let keys = (1..=types.len())
                .map(|position| format!("{position}{}", self.one_of("; ;  DESC;  NULLS FIRST;  DESC NULLS LAST")));
            sql += &format!(" ORDER BY {}", keys.collect::<Vec<_>>().join(", "));
            sql += self.one_of(";  LIMIT 1;  LIMIT 5;  LIMIT 7 OFFSET 3;  OFFSET 2");
        }
        sql
    }

    fn select(&mut self, types: &[Ty], outer: &Scope) -> String {
        let (from, own) = self.from();
        let mut conditions = Vec::new();
        if !outer.is_empty() && self.chance(0.7) {
            conditions.push(self.link(&own, outer));
        }
        if self.chance(0.6) {
            conditions.push(self.expression(Ty::Bool, &own, 2));
        }
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        let (items, grouping) =
            if self.chance(0.35) { self.grouped(types, &own) } else { (self.plain(types, &own), String::new()) };
        let items = items.iter().enumerate().map(|(index, item)| format!("{item} AS c{index}")).collect::<Vec<_>>();
        format!(
            "SELECT {}{} FROM {from}{filter}{grouping}",
            if self.chance(0.15) { "DISTINCT " } else { "" },
            items.join(", ")
        )
    }

    fn plain(&mut self, types: &[Ty], scope: &Scope) -> Vec<String> {
        let item = |ty: &Ty| match (windows(*ty), self.any_type()) {
            (Some(windows), any) if self.chance(0.08) => self.fill(windows, any, scope, 0),
            _ => self.expression(*ty, scope, 2),
        };
        types.iter().map(item).collect()
    }

    fn aggregate(&mut self, ty: Ty, scope: &Scope) -> String {
        let any = if matches!(ty, Ty::Own(_)) { ty } else { self.any_type() };
        self.fill(aggregates(ty), any, scope, 1)
    }

    /// The select list, and the clauses after `WHERE`.
    fn grouped(&mut self, types: &[Ty], scope: &Scope) -> (Vec<String>, String) {
        let (mut items, mut keys) = (Vec::new(), Vec::new());
        for ty in types {
            if self.chance(0.45) {
                items.push(self.expression(*ty, scope, 1));
                keys.push(items.len().to_string());
            } else {
                items.push(self.aggregate(*ty, scope));
            }
        }
        let mut clauses = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
        if self.chance(0.25) {
            clauses += &format!(" HAVING {}", self.aggregate(Ty::Bool, scope));
        }
        (items, clauses)
    }

    fn from(&mut self) -> (String, Scope) {
        let (mut sql, mut scope) = self.relation(&TABLES);
        for _ in 0..2 {
            if self.chance(0.25) {
                let (right, columns) = self.relation(&TABLES[1..]);
                let mut condition = self.link(&columns, &scope);
                scope.extend(columns);
                if self.chance(0.3) {
                    condition += &format!(
                        " AND {}",
                        self.fill("(<x> <comparison> <X>); (<i> <comparison> <i>)", Ty::Text, &scope, 0)
                    );
                }
                sql += &format!(
                    " {} {right} ON {condition}",
                    self.one_of("JOIN; JOIN; LEFT JOIN; LEFT JOIN; RIGHT JOIN; FULL JOIN")
                );
            }
        }
        (sql, scope)
    }

    fn relation(&mut self, tables: &[&str]) -> (String, Scope) {
        self.aliases += 1;
        let alias = format!("r{}", self.aliases);
        if self.may_nest(0.25) {
            let (types, ordered) = ([vec![Ty::Int], self.types(3)].concat(), self.chance(0.3));
            let columns = types.iter().enumerate().map(|(index, ty)| (format!("{alias}.c{index}"), *ty));
            return (format!("({}) {alias}", self.query(&types, &Scope::new(), ordered)), columns.collect());
        }
        let columns = self.columns.iter().map(|(name, ty, _)| (format!("{alias}.{name}"), *ty));
        (format!("{} {alias}", self.pick(tables)), columns.collect())
    }

    /// An equality between two scopes. Every scope has an integer.
    fn link(&mut self, a: &Scope, b: &Scope) -> String {
        let shared = |ty: &Ty| [a, b].iter().all(|scope| scope.iter().any(|(_, has)| has == ty));
        let ty = std::iter::repeat_with(|| self.any_type()).find(shared).unwrap();
        format!("{} = {}", self.column(ty, a).unwrap(), self.column(ty, b).unwrap())
    }

    /// Sometimes, a subquery that is an expression of this type.
    pub fn subquery(&mut self, ty: Ty, scope: &Scope) -> Option<String> {
        if !self.may_nest(if ty == Ty::Bool { 0.2 } else { 0.08 }) {
            return None;
        }
        let any = self.any_type();
        Some(if ty != Ty::Bool {
            let (from, own) = self.relation(&TABLES);
            let filter = if self.chance(0.7) { format!(" WHERE {}", self.link(&own, scope)) } else { String::new() };
            format!("(SELECT {} FROM {from}{filter})", self.aggregate(ty, &own))
        } else if self.chance(0.4) {
            format!("({} ({}))", self.one_of("EXISTS; NOT EXISTS"), self.query(&[any], scope, false))
        } else {
            let outer = if self.chance(0.3) { scope.clone() } else { Scope::new() };
            let (value, test) = (self.expression(any, scope, 1), self.one_of("IN; IN; NOT IN; > ALL; <= ANY"));
            format!("({value} {test} ({}))", self.query(&[any], &outer, false))
        })
    }
}

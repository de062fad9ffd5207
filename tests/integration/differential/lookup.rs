//! Random queries of the kinds that indexes and the short path serve, with holes for their values.

use super::query::Generator;
use super::tables::{INTS, NUMERICS, TABLES, Ty, literal};
use crate::rig::Kind;

pub const INDEXES: [&str; 7] = [
    "INDEX a HASH (name)",
    "INDEX b HASH (small, flag)",
    "INDEX c (qty, made DESC, big)",
    "INDEX d (price DESC)",
    "INDEX e (note DESC, stamp)",
    "INDEX f (ratio, qty)",
    "CONSTRAINT g UNIQUE (big, id DESC)",
];
/// The columns of the primary key, of each index, and of none.
const KEYS: &str = "id; name; small flag; qty made big; price; note stamp; ratio qty; big id; made; stamp name";
const EQUALITIES: &str = "# = ?; # = ?; # = ?; ? = #; # IN (?, ?); # IN (?, ?, ?, ?); (# = ? OR # = ?)";
const OTHERS: &str =
    "# < ?; # <= ?; # > ?; # >= ?; ? < #; # BETWEEN ? AND ?; # > ? AND # < ?; # <> ?; # NOT IN (?, ?); # IS NULL";

pub struct Lookup {
    /// With a `?` for each value.
    text: String,
    holes: Vec<(Ty, &'static [&'static str])>,
    pub ordered: bool,
}

impl Lookup {
    pub fn new(random: &mut Generator) -> Self {
        let mut lookup = Self { text: String::new(), holes: Vec::new(), ordered: random.chance(0.5) };
        let key: Vec<&str> = random.one_of(KEYS).split(' ').collect();
        let fixed = random.pick(&(0..=key.len()).collect::<Vec<_>>());
        let mut conditions: Vec<String> =
            key[..fixed].iter().map(|column| lookup.condition(random, column, EQUALITIES)).collect();
        if fixed < key.len() && (!lookup.ordered || random.chance(0.6)) {
            conditions.push(lookup.condition(random, key[fixed], OTHERS));
        }
        if random.chance(0.3) {
            let column = random.pick(random.columns).0;
            conditions.push(lookup.condition(random, column, OTHERS));
        }
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        let mut from = format!("{} t", random.pick(&[TABLES[0], TABLES[0], TABLES[1]]));
        for alias in ["u", "v"] {
            if random.chance(0.12) {
                let (join, column) = (random.one_of("JOIN; JOIN; LEFT JOIN"), random.one_of("qty; qty; small; name"));
                from += &format!(" {join} {} {alias} ON {alias}.{column} = t.{column}", random.pick(&TABLES));
            }
        }
        lookup.text = if lookup.ordered {
            // Only the sorted columns are selected, so ties do not matter.
            let first = random.pick(&[0, fixed.min(key.len() - 1)]);
            let columns: Vec<String> =
                key[first..].iter().take(random.pick(&[1, 2, 3])).map(|name| format!("t.{name}")).collect();
            let order: Vec<String> = columns
                .iter()
                .map(|name| format!("{name}{}", random.one_of("; ;  DESC;  DESC;  NULLS FIRST")))
                .collect();
            let limit = random.one_of("LIMIT 1; LIMIT 4; LIMIT 20 OFFSET 2; LIMIT 100");
            format!("SELECT {} FROM {from}{filter} ORDER BY {} {limit}", columns.join(", "), order.join(", "))
        } else {
            format!(
                "SELECT {} FROM {from}{filter}",
                random.one_of("t.*; t.*; t.name, t.id; t.id * 2, upper(t.note); 1; count(*)")
            )
        };
        lookup
    }

    fn condition(&mut self, random: &mut Generator, column: &str, forms: &'static str) -> String {
        let &(_, ty, pool) = random.columns.iter().find(|(name, ..)| *name == column).unwrap();
        let (form, pool) = (random.one_of(forms), if pool.is_empty() { INTS } else { pool });
        self.holes.extend(form.matches('?').map(|_| (ty, pool)));
        form.replace('#', &format!("t.{column}"))
    }

    /// Values that fit the columns.
    pub fn values(&self, random: &mut Generator) -> Vec<&'static str> {
        self.holes.iter().map(|(_, pool)| random.pick(pool)).collect()
    }

    pub fn with_parameters(&self) -> String {
        self.fill((1..).map(|number| format!("${number}")))
    }

    /// Now and then, a number's place gets a literal that its column cannot hold.
    pub fn with_literals(&self, random: &mut Generator) -> String {
        let literals = self.holes.iter().map(|(ty, pool)| match ty {
            Ty::Int | Ty::Numeric if random.chance(0.08) => {
                random.pick(&[NUMERICS[3], "0.051", "7.0", "40000", "3000000000"]).into()
            }
            _ => literal(Kind::Postgres, *ty, random.pick(pool)),
        });
        self.fill(literals)
    }

    fn fill(&self, values: impl Iterator<Item = String>) -> String {
        let values = values.take(self.holes.len()).chain([String::new()]);
        self.text.split('?').zip(values).map(|(piece, value)| format!("{piece}{value}")).collect()
    }
}

//! A program as `EXPLAIN` shows it.

use super::join::Kind;
use super::node::Node;
use super::{Program, Table};

pub struct Described {
    pub title: String,
    pub inputs: Vec<Described>,
}

impl Program {
    pub fn describe(&self, tables: &[Table]) -> Vec<Described> {
        self.root.describe(tables, &[])
    }
}

impl Node {
    /// The step, or if it is not shown, those below it.
    fn describe(&self, tables: &[Table], keyed: &[usize]) -> Vec<Described> {
        let passed = self.keyed_inputs(keyed);
        let inputs = self.inputs().into_iter().zip(&passed).flat_map(|(input, keyed)| input.describe(tables, keyed));
        let title = match self {
            Self::Project(..) | Self::Limit { skip: 0, fetch: usize::MAX, .. } => return inputs.collect(),
            Self::Scan(scan) => {
                let columns = [&passed[0][..], &scan.fixed_columns()].concat();
                match tables[scan.table].rows_per_key(&columns) {
                    Some((index, _)) if passed[0].is_empty() => format!("Scan: {}, lookup using {index}", scan.name),
                    Some((index, _)) => format!("Scan: {}, lookup of the join's keys using {index}", scan.name),
                    None => format!("Scan: {}", scan.name),
                }
            }
            Self::Join(join) => match join.kind {
                Kind::Inner => "Index join".into(),
                Kind::Outer => "Index join: outer".into(),
                Kind::Semi | Kind::SemiOfSecond => "Index join: semi".into(),
                Kind::Anti => "Index join: anti".into(),
            },
            Self::Limit { fetch: usize::MAX, skip, .. } => format!("Limit: skip={skip}"),
            Self::Limit { skip, fetch, .. } => format!("Limit: skip={skip}, fetch={fetch}"),
            Self::Empty(_) => "Empty".into(),
            Self::Values(_) => "Values".into(),
            Self::Filter(..) => "Filter".into(),
            Self::Aggregate(_) => "Aggregate".into(),
            Self::Sort(..) => "Sort".into(),
            Self::Number { .. } => "Number rows".into(),
            Self::Union(_) => "Union".into(),
        };
        vec![Described { title, inputs: inputs.collect() }]
    }
}

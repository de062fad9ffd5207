//! The tables, functions and columns that a text names, found without binding it.

use std::convert::Infallible;
use std::ops::{ControlFlow, Range};

use datafusion::sql::sqlparser::ast::{self, Expr, ObjectName, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::{Location, Span};

use super::Formula;
use super::tokens::Text;
use super::{Name, Query, Script, name_parts};
use crate::error::Result;
use std::collections::BTreeSet;

/// A name in FROM that is not that of a `WITH` query.
pub struct TableReference {
    pub parts: Vec<Name>,
    /// Where it stands in the query's text, in bytes.
    pub place: Range<usize>,
    pub has_alias: bool,
}

#[derive(Default)]
struct Finder {
    /// For each enclosing query, the names of its `WITH` queries, each with where it starts to be known.
    ctes: Vec<Vec<(Name, Location)>>,
    tables: Vec<(Span, Vec<Name>, bool)>,
    functions: Vec<Vec<Name>>,
    columns: Vec<ast::Ident>,
}

/// In the order of the text, which must be all that was parsed.
pub fn table_references(query: &Query) -> Vec<TableReference> {
    let mut finder = Finder::default();
    let _ = query.tree.visit(&mut finder);
    finder.tables.sort_by_key(|(span, ..)| *span);
    finder.tables.dedup_by_key(|(span, ..)| *span);
    let (text, mut known) = (Text(&query.text), (0, Location::new(1, 1)));
    let placed = |(span, parts, has_alias): (Span, _, _)| {
        let start = text.advance(known, span.start);
        known = (text.advance((start, span.start), span.end), span.end);
        TableReference { parts, place: start..known.0, has_alias }
    };
    finder.tables.into_iter().map(placed).collect()
}

/// The names of the tables and functions in a script.
pub fn names_in(script: &Script) -> Vec<Vec<Name>> {
    let mut finder = Finder::default();
    let _ = script.steps.iter().try_for_each(|step| step.op.visit(&mut finder));
    finder.tables.into_iter().map(|(_, parts, _)| parts).chain(finder.functions).collect()
}

impl Formula {
    /// Where it names a column, in bytes and from the last place to the first.
    pub fn places_of(&self, is_meant: impl Fn(&Name) -> bool) -> Result<Vec<Range<usize>>> {
        let mut finder = Finder::default();
        let _ = super::parse_expression(&self.text, self.dialect)?.visit(&mut finder);
        let spans: BTreeSet<Span> =
            finder.columns.iter().filter(|it| is_meant(&Name::from(*it))).map(|it| it.span).collect();
        let offset = |place| Text(&self.text).advance((0, Location::new(1, 1)), place);
        Ok(spans.into_iter().rev().map(|span| offset(span.start)..offset(span.end)).collect())
    }
}

fn span_of(name: &ObjectName) -> Span {
    Span::union_iter(name.0.iter().filter_map(|part| part.as_ident()).map(|ident| ident.span))
}

impl Visitor for Finder {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Infallible> {
        let ctes = query.with.iter().flat_map(|with| {
            with.cte_tables.iter().map(|cte| {
                let from = if with.recursive { with.with_token.0.span } else { cte.closing_paren_token.0.span };
                (Name::from(&cte.alias.name), from.start)
            })
        });
        self.ctes.push(ctes.collect());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Infallible> {
        self.ctes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        match factor {
            TableFactor::Table { name, alias, args, .. } => {
                let (parts, span) = (name_parts(name), span_of(name));
                let is_it = |(cte, from): &(Name, Location)| {
                    *from < span.start && matches!(&parts[..], [only] if only.matches(&cte.spelling()))
                };
                if args.is_some() {
                    self.functions.push(parts);
                } else if !self.ctes.iter().flatten().any(is_it) {
                    self.tables.push((span, parts, alias.is_some()));
                }
            }
            TableFactor::Function { name, .. } => self.functions.push(name_parts(name)),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Function(call) => self.functions.push(name_parts(&call.name)),
            Expr::Identifier(name) => self.columns.push(name.clone()),
            Expr::CompoundIdentifier(path) => self.columns.extend(path.last().cloned()),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

//! Random expressions of a wanted type, from forms whose holes name the types of their operands.

use super::query::{Generator, Scope};
use super::tables::{DATES, FLOATS, INTS, NUMERICS, TEXTS, TIMESTAMPS, Ty, literal};
use crate::rig::Kind;

/// A hole is `<i>` integer, `<n>` numeric, `<f>` float, `<t>` text, `<b>` boolean, `<d>` date or `<s>`
/// timestamp, or `<x>` for one type chosen for the form. A capital letter is a constant, and `<k>` is a
/// small count.
fn forms(ty: Ty) -> &'static str {
    match ty {
        Ty::Int => {
            "(<i> + <i>); (<i> - <I>); (<i> * <I>); (<i> / nullif(<i>, 0)); (<i> / 3); (<i> % 3); (- <i>); abs(<i>); \
            length(<t>); strpos(<t>, <T>); (<n>)::int; (<f>)::int; (<i>)::bigint; (<b>)::int; (<d> - <d>); \
            extract(<date field> FROM <d>)::int; extract(<time field> FROM <s>)::int"
        }
        Ty::Numeric => {
            "(<n> + <n>); (<n> - <i>); (<n> * <N>); (<n> * <i>); round(<n> / nullif(<n>, 0), 4); round(<i> / 7.0, 2); \
            (<n> % 2); round(<n>); round(<n>, 1); trunc(<n>, 1); ceil(<n>); floor(<n>); abs(<n>); (- <n>); sign(<n>); \
            (<i>)::numeric; (<n>)::numeric(24,1); extract(<date field> FROM <s>); extract(second FROM <s>)"
        }
        Ty::Float => {
            "(<f> + <f>); (<f> - <I>); (<f> * <F>); (<f> / 4); abs(<f>); round(<f>); floor(<f>); ceil(<f>); (- <f>); \
            (<i> % 1000)::float8; date_part('<date field>', <d>)"
        }
        Ty::Text => {
            "(<t> || <t>); (<t> || <i>); concat(<t>, <i>); upper(<t>); lower(<t>); trim(<t>); rtrim(<t>); ltrim(<t>); \
            substr(<t>, <k>); substr(<t>, <k>, 2); left(<t>, <k>); right(<t>, <k>); replace(<t>, 'b', 'X'); \
            reverse(<t>); lpad(<t>, 5, '*'); (<i>)::text; (<d>)::text; (<s>)::text; (<b>)::text; (<t>)::varchar(3); \
            to_char(<s>, 'YYYY-MM'); to_char(<d>, 'YYYY-MM-DD'); split_part(<t>, 'o', 1)"
        }
        Ty::Bool => {
            "(<x> <comparison> <x>); (<x> <comparison> <X>); (<x> <comparison> <X>); (<x> = <X>); (<t> = <T>); \
            (<i> <comparison> <n>); (<i> <comparison> <N>); (<f> <comparison> <I>); (<d> <comparison> <s>); \
            (<d> <comparison> <S>); (<b> AND <b>); (<b> OR <b>); (<b> AND <b>); (<b> OR <b>); (NOT <b>); \
            (<x> IS NULL); (<x> IS NOT NULL); (<b> IS NOT TRUE); (<b> IS FALSE); (<x> IS DISTINCT FROM <x>); \
            (<x> IS NOT DISTINCT FROM <X>); (<x> IN (<X>, <X>)); (<x> NOT IN (<X>, <X>, <X>, <X>)); \
            (<x> IN (<X>, NULL, <x>)); (<x> NOT IN (<X>, NULL)); (<x> BETWEEN <X> AND <X>); \
            (<x> NOT BETWEEN <x> AND <X>); (<t> LIKE <pattern>); (<t> NOT LIKE <pattern>); (<t> ILIKE <pattern>); \
            (<t> ~ '^[a-z]'); starts_with(<t>, <T>); (<x> = ANY (ARRAY[<X>, <X>]))"
        }
        Ty::Date => "(<d> + <k>); (<d> - 30); (<s>)::date; date_trunc('<bucket>', <d>)::date",
        Ty::Timestamp => {
            "(<s> + <interval>); (<s> - <interval>); (<d> + <interval>); (<d>)::timestamp; date_trunc('<bucket>', <s>)"
        }
        Ty::Own(_) => CHOICES,
    }
}

/// Conditions that only some of PostgreSQL's own types have. `<x>` is of that type.
fn own_conditions(ty: Ty) -> Option<&'static str> {
    Some(match ty {
        Ty::Own("citext") => "(<x> LIKE <pattern>); (<x> = <t>); (<x> ~ '^b'); (length(<x>) = 4)",
        Ty::Own("inet" | "cidr") => {
            "(<x> <subnet> <X>); (<x> <subnet> <x>); (masklen(<x>) = 8); (host(<x>) <comparison> '10.0.0.2')"
        }
        Ty::Own("daterange") => {
            "(<x> <overlap> <X>); (<x> <overlap> <x>); (<x> @> <d>); (lower(<x>) <comparison> <d>); isempty(<x>)"
        }
        Ty::Own("numrange") => "(<x> <overlap> <X>); (<x> @> <n>); upper_inc(<x>)",
        Ty::Own("level[]") => "(<x> <holds> <X>); (<x> && <x>); ((<x>)[1] <comparison> 'medium'); ('high' = ANY (<x>))",
        _ => return None,
    })
}

/// Forms whose result has the type `<x>`, whatever that is.
const CHOICES: &str = "coalesce(<x>, <x>); coalesce(<x>, <X>); nullif(<x>, <X>); greatest(<x>, <x>); least(<x>, <X>); \
    CASE WHEN <b> THEN <x> ELSE <x> END; CASE WHEN <b> THEN <X> WHEN <b> THEN <x> END; CASE <t> WHEN <T> THEN <x> END";

pub const TYPES: [Ty; 9] =
    [Ty::Int, Ty::Int, Ty::Numeric, Ty::Float, Ty::Text, Ty::Text, Ty::Bool, Ty::Date, Ty::Timestamp];

fn words(hole: &str) -> Option<&'static str> {
    Some(match hole {
        "k" => "0; 1; 2; 3; -1",
        "comparison" => "=; =; <>; <; <=; >; >=",
        "holds" => "@>; <@",
        "subnet" => "<<; <<=; >>; >>=; &&",
        "overlap" => "&&; @>; <@; <<; >>; &<; &>; -|-",
        "date field" => "year; quarter; month; day; dow; isodow; doy; week",
        "time field" => "hour; minute; day",
        "bucket" => "year; quarter; month; week; day; hour; minute; second",
        "interval" => {
            "INTERVAL '1 month'; INTERVAL '1 year'; INTERVAL '1 day'; INTERVAL '90 minutes'; INTERVAL '1 month 1 day'"
        }
        "pattern" => {
            r"'b%'; 'bolt'; 'bolt_'; '%t'; '%o%'; '_'; '%'; 'a\_b'; '%\%%'; '%\\%'; '[ab]'; 'é%'; '% '; '__'; 'STRA%E'"
        }
        _ => return None,
    })
}

impl Generator {
    pub fn expression(&mut self, ty: Ty, scope: &Scope, depth: usize) -> String {
        if depth == 0 || (ty != Ty::Bool && self.chance(0.4)) || self.chance(0.05) {
            return self.column(ty, scope).unwrap_or_else(|| self.typed_constant(ty));
        }
        if let Some(subquery) = self.subquery(ty, scope) {
            return subquery;
        }
        if self.chance(0.15) {
            return self.fill(CHOICES, ty, scope, depth - 1);
        }
        let any = if matches!(ty, Ty::Own(_)) { ty } else { self.any_type() };
        let own = own_conditions(any).filter(|_| ty == Ty::Bool && self.chance(0.4));
        self.fill(own.unwrap_or(forms(ty)), any, scope, depth - 1)
    }

    /// linkwire has no name for an enum or for `citext`, so a row gives the value its type.
    fn typed_constant(&mut self, ty: Ty) -> String {
        match self.columns.iter().find(|(_, has, _)| *has == ty) {
            Some((name, Ty::Own(_), _)) => format!("(SELECT {name} FROM owners WHERE id = {})", self.pick(&[2, 3, 4])),
            _ => self.constant(ty),
        }
    }

    pub fn column(&mut self, ty: Ty, scope: &Scope) -> Option<String> {
        let fitting: Vec<&String> = scope.iter().filter(|(_, has)| *has == ty).map(|(name, _)| name).collect();
        (!fitting.is_empty()).then(|| self.pick(&fitting).clone())
    }

    fn constant(&mut self, ty: Ty) -> String {
        match ty {
            Ty::Int => format!("({})", self.pick(INTS)),
            Ty::Numeric => format!("({})", self.pick(NUMERICS)),
            Ty::Float => format!("({})::float8", self.pick(FLOATS)),
            Ty::Text => format!("{}::text", literal(Kind::Postgres, ty, self.pick(TEXTS))),
            Ty::Bool => self.pick(&["true", "false"]).into(),
            Ty::Date => format!("DATE '{}'", self.pick(DATES)),
            Ty::Timestamp => format!("TIMESTAMP '{}'", self.pick(TIMESTAMPS)),
            Ty::Own(_) => format!("'{}'", self.pick(self.columns.iter().find(|(_, has, _)| *has == ty).unwrap().2)),
        }
    }

    pub fn one_of(&mut self, choices: &'static str) -> &'static str {
        self.pick(&choices.split("; ").collect::<Vec<_>>())
    }

    /// One of `forms`, with its holes filled.
    pub fn fill(&mut self, forms: &'static str, any: Ty, scope: &Scope, depth: usize) -> String {
        let mut pieces = self.one_of(forms).split('<');
        let mut sql = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (hole, rest) = piece.split_once('>').unwrap();
            let ty = match hole.to_lowercase().as_str() {
                "i" => Ty::Int,
                "n" => Ty::Numeric,
                "f" => Ty::Float,
                "t" => Ty::Text,
                "b" => Ty::Bool,
                "d" => Ty::Date,
                "s" => Ty::Timestamp,
                _ => any,
            };
            sql += &match words(hole) {
                Some(words) => self.one_of(words).to_owned(),
                None if hole.starts_with(char::is_uppercase) => self.constant(ty),
                None => self.expression(ty, scope, depth),
            };
            sql += rest;
        }
        sql
    }
}

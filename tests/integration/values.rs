//! Each type's binary input and output, beside real PostgreSQL's. The values are those of `tests/slt/values`.

use std::error::Error;

use bytes::BytesMut;
use postgres::Client;
use postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Linkwire, Source, Sql};
use crate::slt::Cases;

/// A value in its binary form, whatever its type.
#[derive(Debug, PartialEq)]
struct Binary(Vec<u8>);

impl FromSql<'_> for Binary {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(bytes.into()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Binary {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// The value of a `SELECT '...'::type` as text, in binary, and as it comes back when sent in binary.
fn forms(db: &mut Client, query: &str) -> (String, Binary, Binary) {
    let (_, ty) = query.rsplit_once("::").expect("the query ends in a cast");
    let binary: Binary = db.query_one(query, &[]).expect(query).get(0);
    let echo = db.query_one(&format!("SELECT $1::{ty}"), &[&binary]).expect(query).get(0);
    (db.row(query), binary, echo)
}

/// Runs the statements on both servers, and compares the forms of each query's value.
fn assert_same<'a>(statements: impl IntoIterator<Item = &'a str>) {
    let linkwire = Linkwire::start();
    let mut ours = linkwire.connect();
    let mut theirs = Source::oracle().client();
    let mut compared = 0;
    for sql in statements {
        if sql.starts_with("SELECT") {
            assert_eq!(forms(&mut ours, sql), forms(&mut theirs, sql), "{sql}");
            compared += 1;
        } else {
            ours.run(sql);
            theirs.run(sql);
        }
    }
    assert!(compared > 0);
}

#[test]
fn every_type_is_sent_and_read_as_in_postgresql() {
    assert_same(Cases::read("values/input.slt").successes());
}

#[test]
fn instants_follow_the_connections_zone() {
    assert_same(Cases::read("values/zones.slt").successes());
}

#[test]
fn random_floats_print_with_the_same_digits() {
    let mut random = StdRng::seed_from_u64(1);
    let mut list = |value: fn(&mut StdRng) -> f64| {
        let values = std::iter::repeat_with(|| value(&mut random)).filter(|value| value.is_finite()).take(2000);
        format!("{{{}}}", values.map(|value| format!("{value:e}")).collect::<Vec<_>>().join(","))
    };
    // Large whole numbers are where a shortest form can lie exactly between two floats.
    let cases = [
        ("float8[]", list(|random| f64::from_bits(random.random()))),
        ("float8[]", list(|random| (random.random::<u64>() >> 8) as f64)),
        ("float4[]", list(|random| f32::from_bits(random.random()).into())),
        ("float4[]", list(|random| random.random::<i32>().into())),
    ];
    let queries = cases.map(|(ty, values)| format!("SELECT '{values}'::{ty}"));
    assert_same(queries.iter().map(String::as_str));
}

#[test]
fn a_binary_value_that_is_too_short_is_refused() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    let short = db.query_one("SELECT $1::int4", &[&Binary(vec![1, 2])]).unwrap_err();
    assert_eq!(short.code().unwrap().code(), "22P03");
}

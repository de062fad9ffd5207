//! Each type's text and binary input and output, beside real PostgreSQL's.

use std::error::Error;

use bytes::BytesMut;
use postgres::Client;
use postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Fails, Linkwire, Source, Sql};

/// A type, and inputs with `;` between them. PostgreSQL refuses some, and so must linkwire.
const CASES: &[(&str, &str)] = &[
    ("bool", "t; TRUE ;ye;on;1;f;No;of;0;o;2;;truth"),
    ("int2", "0;-32768;32767;32768; +12 ;1.0;;- 1;1_000"),
    ("int4", "-2147483648;2147483647;2147483648;007;x"),
    ("int8", "-9223372036854775808;9223372036854775807;9223372036854775808;99999999999999999999999"),
    ("float4", "0.1;-0;123456;1234567;1e-4;1e-5;16777217;33554448;3.4028235e38;3.5e38;1e-45;1e-46;NaN;-inf;x"),
    (
        "float8",
        "0;-0;0.1;100;1e14;1e15;123456789012345.6;1e22;1e23;0.0001;0.00001;5e-324;1e-400;1e400;.5;5.; 1.5 ;\
         1.7976931348623157e308;9007199254740993;NaN;Infinity;-Infinity;+inf;1e;;0e999",
    ),
    (
        "numeric",
        "0;0.00;-0.0;1.50;-1.50;.5;5.;+7;10000;0.0001;0.00001;12345.6789;1e3;1.5e3;1.50e1;1e-7;00012; 3 ;1e40;0e10;\
         99999999999999999999999999999999999999;123456789012345678901234567890123456789.123456789012345678901;\
         -0.000000000000000000000000000000000000000000000000000000000001;.;;1e;1.2.3;abc;1 2",
    ),
    ("numeric(6,2)", "0;-0.5;1234.5;1.005;9999.995;12345"),
    ("numeric(65,30)", "1;-99999999999999999999999999999999999.999999999999999999999999999999"),
    ("text", "plain;; crème brûlée ;日本語"),
    ("char(5)", "ab;;é ;abcde"),
    ("bytea", r"\x;\x00FFa0;\x00 ff;\x0;\xzz;abc;a\000\\b\377;a\b;é"),
    (
        "uuid",
        "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11;{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11};a0eebc999c0b4ef8bb6d6bb9bd380a11;\
         a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11;a0eebc99;a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11-;é0eebc999c0b4ef8bb6d6bb9bd380a1",
    ),
    (
        "date",
        "2024-02-29;2023-02-29;2024-1-8;2024/01/08;2024.01.08;20240108;240108;1/8/2024;1/8/24;1/8/70;13/8/2024;01-02-03;\
         January 8, 1999;8 Jan 1999;1999-Jan-08;Jan-08-1999;08-Jan-99;Sept 3 2020;Mon Jan 8 2024;1999.008;0001-01-01;\
         0044-03-15 BC;January 8, 99 BC;4714-11-24 BC;4714-11-23 BC;5874897-12-31;5874898-01-01;0000-01-01;epoch;\
         infinity;-Infinity;2024-01-08 23:59:59;2024-01-08T10:00:00Z;2024-01-08 +02;2024-01;2024;soon;;2024-00-10;é",
    ),
    (
        "time",
        "04:05;4:5:6;04:05:06.789;04:05:06.1234567;040506;0405;04:05 PM;12:30 am;12:30 pm;13:00 pm;24:00:00;24:00:01;\
         23:59:60;23:60;04:05:06-08;04:05:06 PST;2024-01-08 04:05:06;allballs;05:06.5;T04:05;noon;;2024-01-08",
    ),
    ("timestamp", STAMPS),
    ("timestamptz", STAMPS),
    (
        "interval",
        "0;10;1.5;1 day;2 days ago;@ 1 year 2 mons;1 year 2 months 3 days 4 hours 5 minutes 6 seconds;-1 day +02:03:00;\
         1 day -02:03;-1 mon 3 days;-1 year -2 mons +3 days -04:05:06;1-2;-1-2 3 4:05:06;3 4:05:06;100:00:00;-400:00:01;\
         1:02.5;1.5 years;1.5 months;1.5 weeks;0.5 days;-1.25 hours;1h30m;1d 2h;500 ms;7 us;.5s;2 decades;1 century;\
         1 millennium;14 months;1 DAY;- 1 day;1 day 10;P1Y2M3DT4H5M6.5S;P2W;PT36H;P-1Y-2M;P1.5D;P0001-02-03T04:05:06;\
         1 day 1 day;1 fortnight;;day;P;1-12;1:60;3000000000 days;200000000 years",
    ),
    ("json", r#"{"b": 1,  "a": [1.0, 2e3]};null; 1 ;"\u0000";{;[1,];{'a': 1};;01"#),
    (
        "jsonb",
        r#"{"bb":1,"a":{"z":null,"z":true},"c":[]};[1.0,1.50e1,1e3,1E-3,-0,-0.0,0e5,-12,123456789012345678901234567890.5];"\u00e9\/\n\u001f\ud83d\ude00"; {} ;{"é":1,"ab":2,"b":3};"\u0000";[1 2];tru"#,
    ),
    ("int4[]", r#"{};{1,NULL,3}; { 1 , null } ;{"1",2};[1:2]={1,2};{1,};{,};{1;1,2;{1}x;{x}"#),
    ("text[]", r#"{a,"b c","",NULL,"NULL","x\"y\\z", two words ,a\,b,"{}",é};{a"b};{"a"b}"#),
    ("timestamptz[]", r#"{"2024-01-08 10:00+02",infinity}"#),
    ("bytea[]", r#"{"\\x00ff",NULL}"#),
    ("numeric(6,2)[]", "{1.5,-2}"),
];

const STAMPS: &str = "2024-01-08;2024-01-08 04:05;2024-01-08T04:05:06.789;2024-01-08 04:05:06.9999999;\
    2024-01-08T04:05:06Z;2024-01-08 04:05:06+05:30;2024-01-08 04:05:06 -0800;2024-01-08 04:05:06-8;\
    2024-01-08 04:05:06+05:30:15;2024-01-08 04:05:06+16;2024-07-08 04:05:06 PDT;2024-07-08 04:05 CET;\
    2024-07-08 04:05:06 europe/paris;2024-07-08 04:05 UTC+3;2024-07-08 04:05 Mars/Olympus;2024-07-08 04:05 XYZ;\
    2024-03-10 02:30;2024-11-03 01:30;1850-06-01 12:00;2150-07-01 12:00;9999-12-31 23:59:59.999999;20240108T040506;\
    20240108 040506-08;Jan 8 2024 4:05PM;Mon Jan 08 04:05:06 2024 PST;Mon, 8 Jan 2024 04:05:06 GMT;1/8/2024 12:00 AM;\
    2024-01-08 24:00;2024-01-08 23:59:60;2024-01-08 25:00;0001-01-01 00:00:00;0044-03-15 12:00:00+00 BC;\
    1969-12-31 23:59:59.5;200000-01-01;300000-01-01;epoch;infinity;-infinity;04:05;2024-01-08 04:05 04:05;";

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

/// The value as text, in binary, and as it comes back when sent in binary. Or else the SQLSTATE.
fn forms(db: &mut Client, ty: &str, input: &str) -> Result<(String, Binary, Binary), String> {
    let query = format!("SELECT '{}'::{ty}", input.replace('\'', "''"));
    let text = db.try_rows(&query).map_err(|error| error.code().code().to_owned())?.concat();
    let binary: Binary = db.query_one(&query, &[]).unwrap().get(0);
    let echo = db.query_one(&format!("SELECT $1::{ty}"), &[&binary]).map_err(|error| format!("{error:?}"))?.get(0);
    Ok((text, binary, echo))
}

fn assert_same<'a>(zone: &str, cases: impl IntoIterator<Item = (&'a str, String)>) {
    let linkwire = Linkwire::start();
    let (mut ours, mut theirs) = (linkwire.connect(), Source::oracle().client());
    for db in [&mut ours, &mut theirs] {
        db.run(&format!("SET TIME ZONE '{zone}'"));
    }
    let differences = cases.into_iter().filter_map(|(ty, input)| {
        let (ours, theirs) = (forms(&mut ours, ty, &input), forms(&mut theirs, ty, &input));
        (ours != theirs).then(|| format!("{ty} {input:?}\n  linkwire:   {ours:?}\n  PostgreSQL: {theirs:?}\n"))
    });
    let differences: String = differences.collect();
    assert!(differences.is_empty(), "{differences}");
}

fn listed(wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = (&'static str, String)> {
    let cases = CASES.iter().filter(move |(ty, _)| wanted(ty));
    cases.flat_map(|(ty, inputs)| inputs.split(';').map(|input| (*ty, input.into())))
}

#[test]
fn every_type_reads_and_prints_as_in_postgresql() {
    assert_same("America/New_York", listed(|_| true));
}

#[test]
fn instants_follow_the_connections_zone() {
    for zone in ["Australia/Lord_Howe", "GMT-05:30", "-8"] {
        assert_same(zone, listed(|ty| ty == "timestamptz"));
    }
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
    assert_same("UTC", cases);
}

#[test]
fn what_cannot_be_held_is_refused() {
    let linkwire = Linkwire::start();
    let mut db = linkwire.connect();
    db.fails("SELECT 'NaN'::numeric", "22003", "NaN");
    db.fails("SELECT '1e80'::numeric", "22003", "76 digits");
    db.fails("SELECT '{{1},{2}}'::int[]", "0A000", "one dimension");
    db.fails("SELECT '[0:1]={1,2}'::int[]", "0A000", "count from 1");
    db.fails("SELECT '3000000 hours'::interval", "22008", "out of range");
    let short = db.query_one("SELECT $1::int4", &[&Binary(vec![1, 2])]).unwrap_err();
    assert_eq!(short.code().unwrap().code(), "22P03");
}

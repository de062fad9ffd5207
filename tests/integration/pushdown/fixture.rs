//! Two tables of awkward rows, alike on every source and on the oracle.

use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::linked;
use crate::rig::{Kind, Linkwire, Source, Sql};

/// In SQL Server's types.
pub const PARTS: [&str; 11] = [
    "id int PRIMARY KEY",
    "owner_id int NULL",
    "name nvarchar(40) NULL",
    "code varchar(8) NULL",
    "qty int NULL",
    "big bigint NULL",
    "price decimal(12,2) NULL",
    "weight float NULL",
    "active bit NULL",
    "made date NULL",
    "stamp datetime2(6) NULL",
];
pub const OWNERS: [&str; 3] = ["id int PRIMARY KEY", "name nvarchar(40) NULL", "region nvarchar(10) NULL"];

const NAMES: [&str; 30] = [
    "pin",
    "Pin",
    "PIN",
    "pin ",
    "pin\t",
    " pin",
    "pïn",
    "",
    " ",
    "cog",
    "Cog",
    "maß",
    "mass",
    "5%",
    "5 pc",
    "a_c",
    "abc",
    "[p]",
    "p",
    "c:\\dir",
    "it's",
    "?",
    "@P1",
    "歯車",
    "🔩",
    "\u{ff21}",
    "\u{212a}it",
    "kit",
    "a!b",
    "*",
];
const CODES: [&str; 8] = ["k", "k ", "K", "k\t", "", "ké", "kz", "Z"];

/// A column's definition at a source.
pub fn definition(kind: Kind, column: &str) -> String {
    let (flag, stamp) = match kind {
        Kind::SqlServer => return column.into(),
        Kind::Mysql => (" bit(1) ", "datetime(6)"),
        Kind::Postgres | Kind::Sqlite => (" boolean ", "timestamp"),
    };
    let column = column.replace(" bit ", flag).replace("datetime2(6)", stamp);
    column.replace("nvarchar", "varchar").replace(" float ", " double precision ")
}

/// Creates the tables, and returns their names. Only SQL Server, which tests share, has its own.
pub fn load(source: &Source) -> [String; 2] {
    let create = |name: &str, columns: &[&str], rows: Vec<String>| {
        let columns = columns.iter().map(|column| definition(source.kind, column)).collect::<Vec<_>>().join(", ");
        let table = if source.kind == Kind::SqlServer {
            source.table(&columns)
        } else {
            source.run(&format!("CREATE TABLE {name} ({columns})"));
            name.to_owned()
        };
        source.run(&format!("INSERT INTO {table} VALUES ({})", rows.join("), (")));
        table
    };
    let text = |text: &str| quoted(source.kind, text);
    let mut dice = StdRng::seed_from_u64(7);
    let part = |id: usize| {
        let flag = dice.random_bool(0.5);
        let day = |dice: &mut StdRng| {
            format!("202{}-{:02}-{:02}", dice.random_range(3..5), dice.random_range(1..13), dice.random_range(1..29))
        };
        let time = *["00:00:00", "09:30:15.5", "23:59:59.999999"].choose(&mut dice).unwrap();
        let values = [
            dice.random_range(1..15).to_string(),
            text(NAMES[id % NAMES.len()]),
            text(CODES[id % CODES.len()]),
            dice.random_range(-5..20).to_string(),
            (i64::MAX - dice.random_range(0..3)).to_string(),
            format!("{:.2}", f64::from(dice.random_range(-500..99_999)) / 100.0),
            (f64::from(dice.random_range(-40..400)) / 8.0).to_string(),
            if source.kind == Kind::Postgres { flag.to_string() } else { u8::from(flag).to_string() },
            format!("'{}'", day(&mut dice)),
            format!("'{} {time}'", day(&mut dice)),
        ];
        format!("{id}, {}", values.map(|value| if dice.random_bool(0.1) { "NULL".into() } else { value }).join(", "))
    };
    let owner = |id: usize| {
        let region = ["NULL", "'east'", "'East'", "'west'"][id % 4];
        format!("{id}, {}, {region}", if id == 12 { "NULL".into() } else { text(NAMES[id - 1]) })
    };
    [create("parts", &PARTS, (1..=120).map(part).collect()), create("owners", &OWNERS, (1..=12).map(owner).collect())]
}

fn quoted(kind: Kind, text: &str) -> String {
    let text = text.replace('\'', "''");
    match kind {
        Kind::SqlServer => format!("N'{text}'"),
        Kind::Mysql => format!("'{}'", text.replace('\\', "\\\\")),
        Kind::Postgres | Kind::Sqlite => format!("'{text}'"),
    }
}

/// A linkwire in which `parts` and `owners` are views of the source's tables.
pub fn served(source: &Source) -> (Linkwire, Client) {
    let (linkwire, mut db) = linked(source);
    for (view, table) in ["parts", "owners"].iter().zip(load(source)) {
        db.run(&format!("CREATE VIEW {view} AS SELECT * FROM src...{table}"));
    }
    (linkwire, db)
}

/// The oracle. SQLite has only 64-bit integers, so its answers are those of wider columns.
pub fn oracle_for(kind: Kind) -> (Source, Client) {
    let oracle = Source::oracle();
    load(&oracle);
    let mut client = oracle.client();
    if kind == Kind::Sqlite {
        client.run(
            "ALTER TABLE parts ALTER id TYPE int8, ALTER owner_id TYPE int8, ALTER qty TYPE int8;
             ALTER TABLE owners ALTER id TYPE int8",
        );
    }
    (oracle, client)
}

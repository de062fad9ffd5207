//! A scripted SQL Server. It speaks enough TDS to describe some tables, so `EXPLAIN` shows the T-SQL for a query.
//!
//! It runs nothing: a request that is not one of the driver's catalog queries gets no result.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use bytes::BufMut;

/// A table's name, and the definitions of its columns in T-SQL.
pub type TableDefinition = (&'static str, &'static [&'static str]);

const PRELOGIN: u8 = 0x12;
const LOGIN: u8 = 0x10;
const REPLY: u8 = 0x04;
const HEADER_LENGTH: usize = 8;
/// One option, which says that encryption is not supported.
const PRELOGIN_REPLY: [u8; 7] = [0x01, 0, 6, 0, 1, 0xff, 0x02];
/// T-SQL over TDS 7.4, from a program with no name or version.
const LOGINACK_TOKEN: [u8; 13] = [0xad, 10, 0, 1, 0x74, 0, 0, 4, 0, 0, 0, 0, 0];
const DONE_TOKEN: [u8; 13] = [0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const COLMETADATA_TOKEN: u8 = 0x81;
/// A nullable `nvarchar(4000)` in `Latin1_General_CI_AS`, with no name.
const TEXT_COLUMN: [u8; 15] = [0, 0, 0, 0, 1, 0, 0xe7, 0x40, 0x1f, 0x09, 0x04, 0xd0, 0, 0, 0];
const ROW_TOKEN: u8 = 0xd1;

/// Starts a server that lasts as long as the tests, and returns the statement that links it as `server`.
pub fn link_scripted_sqlserver(server: &str, tables: &'static [TableDefinition]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("sqlserver://sa:none@{}/shop?encrypt=disable", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || serve(socket, tables));
        }
    });
    format!("CREATE SERVER {server} FOREIGN DATA WRAPPER sqlserver OPTIONS (url '{url}')")
}

fn serve(mut socket: TcpStream, tables: &[TableDefinition]) -> io::Result<()> {
    loop {
        let (kind, request) = read_message(&mut socket)?;
        let body = match kind {
            PRELOGIN => PRELOGIN_REPLY.to_vec(),
            LOGIN => [LOGINACK_TOKEN, DONE_TOKEN].concat(),
            _ => result(&answer(&request, tables)),
        };
        let [high, low] = u16::try_from(HEADER_LENGTH + body.len()).unwrap().to_be_bytes();
        socket.write_all(&[&[REPLY, 1, high, low, 0, 0, 1, 0], &body[..]].concat())?;
    }
}

/// Reads packets up to the one that is marked as the last, and returns their type and contents.
fn read_message(socket: &mut TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut message = Vec::new();
    loop {
        let mut header = [0; HEADER_LENGTH];
        socket.read_exact(&mut header)?;
        let mut body = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - HEADER_LENGTH];
        socket.read_exact(&mut body)?;
        message.extend(body);
        if header[1] & 1 == 1 {
            return Ok((header[0], message));
        }
    }
}

/// Each catalog query is known by the view that it reads, and names its table in its last parameter.
fn answer(request: &[u8], tables: &[TableDefinition]) -> Vec<Vec<String>> {
    let reads = |view: &str| memchr::memmem::find(request, &utf16(&format!("FROM {view} "))).is_some();
    let is_named = |name: &str| request.ends_with(&utf16(name)) || request.ends_with(&utf16(&format!("[{name}]")));
    let Some((table, columns)) = tables.iter().find(|(name, _)| is_named(name)) else { return Vec::new() };
    if reads("sys.objects") {
        vec![["dbo", table, "1", "2025-01-01"].map(String::from).into()]
    } else if reads("sys.columns") {
        columns.iter().map(|definition| describe(definition)).collect()
    } else if reads("sys.indexes") {
        let key = columns.iter().filter(|definition| definition.contains("PRIMARY KEY"));
        key.map(|definition| describe(definition)[..1].to_vec()).collect()
    } else if reads("sys.partitions") {
        vec![vec!["100".into()]]
    } else {
        Vec::new()
    }
}

/// What `sys.columns` has for a definition: name, type, bytes, precision, scale, collation and nullability.
fn describe(definition: &str) -> Vec<String> {
    let words: Vec<&str> = definition.split(' ').collect();
    let mut parts = words[1].trim_end_matches(')').split(['(', ',']);
    let ty = parts.next().unwrap().replace("rowversion", "timestamp");
    let sizes: Vec<u32> = parts.map(|size| size.parse().unwrap()).collect();
    let (bytes, precision, scale) = match (ty.as_str(), &sizes[..]) {
        ("char" | "varchar", [length]) => (*length, 0, 0),
        ("nchar" | "nvarchar", [length]) => (length * 2, 0, 0),
        (_, [precision, scale]) => (0, *precision, *scale),
        (_, [scale]) => (0, 0, *scale),
        _ => (0, 0, 0),
    };
    let collation = match words[2..] {
        ["COLLATE", name, ..] => name,
        _ if ty.ends_with("char") => "SQL_Latin1_General_CP1_CI_AS",
        _ => "",
    };
    let is_nullable = !definition.contains("NOT NULL") && !definition.contains("PRIMARY KEY");
    let [bytes, precision, scale, nullable] = [bytes, precision, scale, is_nullable.into()].map(|n| n.to_string());
    vec![words[0].into(), ty, bytes, precision, scale, collation.into(), nullable]
}

/// The tokens of a result in which every column is text.
fn result(rows: &[Vec<String>]) -> Vec<u8> {
    let mut tokens = Vec::new();
    if let Some(first) = rows.first() {
        tokens.put_u8(COLMETADATA_TOKEN);
        tokens.put_u16_le(first.len() as u16);
        tokens.extend(TEXT_COLUMN.repeat(first.len()));
    }
    for row in rows {
        tokens.put_u8(ROW_TOKEN);
        for value in row.iter().map(|value| utf16(value)) {
            tokens.put_u16_le(value.len() as u16);
            tokens.extend(value);
        }
    }
    tokens.extend(DONE_TOKEN);
    tokens
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

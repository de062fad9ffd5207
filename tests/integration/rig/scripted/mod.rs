//! A scripted SQL Server. It describes some tables, records what it is sent, and answers as a test tells it to.
//!
//! It runs nothing: a request that no rule matches, and that is not one of the driver's catalog queries, gets no result.
//!
//! ```ignore
//! let server = Scripted::start(&[("t", &["id int PRIMARY KEY"])]);
//! server.on("FROM [dbo].[t]", Reply::rows(["1", "2"]));
//! ```

mod tds;

use std::collections::VecDeque;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub use tds::Reply;

/// A table's name, and the definitions of its columns in T-SQL.
pub type TableDefinition = (&'static str, &'static [&'static str]);

const ENCRYPT_ON: u8 = 1;
const ENCRYPT_NOT_SUPPORTED: u8 = 2;

/// It lasts as long as the tests.
pub struct Scripted {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    rules: Vec<(String, Reply)>,
    login_replies: VecDeque<Reply>,
    drops_handshakes: bool,
    logins: Vec<Vec<u8>>,
    requests: Vec<String>,
    sending: usize,
}

impl Scripted {
    pub fn start(tables: &'static [TableDefinition]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        server.on("@@VERSION", Reply::rows(["Microsoft SQL Server 2022|51|shop"]));
        let state = server.state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(socket, tables, &state));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("sqlserver://sa:none@127.0.0.1:{}/shop?encrypt=disable", self.port)
    }

    /// The statement that links it as `server`.
    pub fn link(&self, server: &str) -> String {
        format!("CREATE SERVER {server} FOREIGN DATA WRAPPER sqlserver OPTIONS (url '{}')", self.url())
    }

    /// Answers each request that has these words. A later rule comes before an earlier one.
    pub fn on(&self, words: &str, reply: Reply) {
        self.state.lock().unwrap().rules.push((words.into(), reply));
    }

    /// Answers one more login so, before any is accepted.
    pub fn on_login(&self, reply: Reply) {
        self.state.lock().unwrap().login_replies.push_back(reply);
    }

    /// Offers TLS, and then hangs up as Windows does on a client with which it shares no cipher suite.
    pub fn drop_handshakes(&self) {
        self.state.lock().unwrap().drops_handshakes = true;
    }

    pub fn logins_with(&self, text: &str) -> usize {
        let text = tds::utf16(text);
        self.state.lock().unwrap().logins.iter().filter(|login| memchr::memmem::find(login, &text).is_some()).count()
    }

    /// The requests with these words since the last call. A statement has its declarations and texts after it, with `|`.
    pub fn take_requests(&self, words: &str) -> Vec<String> {
        let requests = std::mem::take(&mut self.state.lock().unwrap().requests);
        requests.into_iter().filter(|request| request.contains(words)).collect()
    }

    /// Whether some reply is still being sent.
    pub fn is_sending(&self) -> bool {
        self.state.lock().unwrap().sending > 0
    }
}

fn serve(mut socket: TcpStream, tables: &[TableDefinition], shared: &Mutex<State>) -> io::Result<()> {
    let mut is_greeted = false;
    loop {
        let (kind, message) = tds::read_message(&mut socket)?;
        let mut state = shared.lock().unwrap();
        let tokens = match kind {
            tds::PRELOGIN if is_greeted => return Ok(()),
            tds::PRELOGIN => {
                is_greeted = true;
                vec![0x01, 0, 6, 0, 1, 0xff, if state.drops_handshakes { ENCRYPT_ON } else { ENCRYPT_NOT_SUPPORTED }]
            }
            tds::LOGIN => {
                state.logins.push(message);
                let accepted = || [&tds::LOGINACK_TOKEN[..], &Reply::Rows(Vec::new()).tokens()].concat();
                state.login_replies.pop_front().map_or_else(accepted, |reply| reply.tokens())
            }
            _ if message.is_empty() => return Ok(()),
            _ => {
                let request = tds::texts(kind, &message).join("|");
                let rule = state.rules.iter().rfind(|(words, _)| request.contains(words));
                let tokens = rule.map_or_else(|| catalog(&request, tables).tokens(), |(_, reply)| reply.tokens());
                state.requests.push(request);
                tokens
            }
        };
        state.sending += 1;
        drop(state);
        let sent = tds::write_message(&mut socket, &tokens);
        shared.lock().unwrap().sending -= 1;
        sent?;
    }
}

/// Each catalog query is known by the view that it reads, and names its table in its last parameter.
fn catalog(request: &str, tables: &[TableDefinition]) -> Reply {
    let reads = |view: &str| request.contains(&format!("FROM {view} "));
    let is_named = |name: &str| request.ends_with(&format!("|{name}")) || request.ends_with(&format!("[{name}]"));
    match tables.iter().find(|(name, _)| is_named(name)) {
        Some((table, _)) if reads("sys.objects") => Reply::rows([format!("dbo|{table}|1|2025-01-01")]),
        Some((_, columns)) if reads("sys.columns") => {
            Reply::rows(columns.iter().map(|definition| describe(definition)))
        }
        Some((_, columns)) if reads("sys.indexes") => {
            let key = columns.iter().filter(|definition| definition.contains("PRIMARY KEY"));
            let is_passed_over = |it: &&&str| it.contains("DISABLED") && request.contains("is_disabled = 0");
            Reply::rows(key.filter(|it| !is_passed_over(it)).flat_map(|definition| definition.split(' ').next()))
        }
        Some(_) if reads("sys.partitions") => Reply::rows(["100"]),
        _ => Reply::Rows(Vec::new()),
    }
}

/// What `sys.columns` has for a definition: name, type, bytes, precision, scale, collation, nullability and traits.
fn describe(definition: &str) -> String {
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
        _ if ty.ends_with("char") || ty.ends_with("text") => "SQL_Latin1_General_CP1_CI_AS",
        _ => "",
    };
    let nullable = u8::from(!definition.contains("NOT NULL") && !definition.contains("PRIMARY KEY"));
    let traits = ["SPARSE", "COLUMN_SET", "COMPUTED", "HIDDEN", "ENCRYPTED", "MASKED"];
    let traits = traits.map(|word| if words.contains(&word) { "1" } else { "0" }).join("|");
    format!("{}|{ty}|{bytes}|{precision}|{scale}|{collation}|{nullable}|{traits}", words[0])
}

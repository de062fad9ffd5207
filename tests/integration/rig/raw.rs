//! A client that sends the protocol's messages one by one, and writes down what comes back.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorFields, Message};
use postgres_protocol::message::frontend;

use super::PASSWORD;

pub struct Raw {
    socket: TcpStream,
    input: BytesMut,
    output: BytesMut,
    /// The message of the latest error.
    pub last_error: String,
}

impl Raw {
    pub fn log_in(port: u16, user: &str, database: &str) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut raw = Self { socket, input: BytesMut::new(), output: BytesMut::new(), last_error: String::new() };
        let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        frontend::startup_message([("user", user), ("database", database)], &mut raw.output).unwrap();
        loop {
            match raw.receive().expect("the login succeeds") {
                Message::AuthenticationSasl(_) => {
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut raw.output).unwrap();
                }
                Message::AuthenticationSaslContinue(body) => {
                    scram.update(body.data()).unwrap();
                    frontend::sasl_response(scram.message(), &mut raw.output).unwrap();
                }
                Message::ReadyForQuery(_) => return raw,
                _ => {}
            }
        }
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        frontend::query(sql, &mut self.output).unwrap();
        self
    }

    pub fn parse(&mut self, name: &str, sql: &str, types: &[u32]) -> &mut Self {
        frontend::parse(name, sql, types.iter().copied(), &mut self.output).unwrap();
        self
    }

    /// The values go as text, and `formats` are those of the result.
    pub fn bind(&mut self, portal: &str, statement: &str, values: &[&str], formats: &[i16]) -> &mut Self {
        let write = |value: &&str, out: &mut BytesMut| {
            out.extend(value.as_bytes());
            Ok(IsNull::No)
        };
        assert!(
            frontend::bind(portal, statement, [], values, write, formats.iter().copied(), &mut self.output).is_ok()
        );
        self
    }

    /// `kind` is `S` for a statement and `P` for a portal.
    pub fn describe(&mut self, kind: u8, name: &str) -> &mut Self {
        frontend::describe(kind, name, &mut self.output).unwrap();
        self
    }

    pub fn close(&mut self, kind: u8, name: &str) -> &mut Self {
        frontend::close(kind, name, &mut self.output).unwrap();
        self
    }

    pub fn execute(&mut self, portal: &str, max_rows: i32) -> &mut Self {
        frontend::execute(portal, max_rows, &mut self.output).unwrap();
        self
    }

    /// Parse, Bind and Execute, all unnamed.
    pub fn step(&mut self, sql: &str) -> &mut Self {
        self.parse("", sql, &[]).bind("", "", &[], &[]).execute("", 0)
    }

    pub fn sync(&mut self) -> &mut Self {
        self.message(b'S', b"")
    }

    pub fn message(&mut self, tag: u8, body: &[u8]) -> &mut Self {
        self.output.extend([&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat());
        self
    }

    /// Sends what is waiting, and returns the next reply in a few words.
    pub fn reply(&mut self) -> String {
        self.receive().map_or("closed".into(), summary)
    }

    /// The replies up to the next ReadyForQuery.
    pub fn replies(&mut self) -> Vec<String> {
        let mut replies = vec![self.reply()];
        while replies.last().is_some_and(|last| !last.starts_with("ready") && last != "closed") {
            replies.push(self.reply());
        }
        replies
    }

    /// Reads to the next ReadyForQuery without keeping any rows, and returns `ok`, the last error or `closed`.
    pub fn outcome(&mut self) -> String {
        let mut outcome = "ok".into();
        loop {
            match self.receive() {
                None => return "closed".into(),
                Some(Message::ReadyForQuery(_)) => return outcome,
                Some(error @ Message::ErrorResponse(_)) => outcome = summary(error),
                Some(_) => {}
            }
        }
    }

    /// Says goodbye, and returns all the replies that are still to come.
    pub fn finish(&mut self) -> Vec<String> {
        self.message(b'X', b"");
        std::iter::from_fn(|| self.receive().map(summary)).collect()
    }

    /// Closes the connection without a goodbye, and waits for the server to close its end or to be gone.
    pub fn hang_up(mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.socket.read_to_end(&mut Vec::new());
    }

    pub fn send(&mut self) {
        // If the server has closed the connection, the next read says so.
        let _ = self.socket.write_all(&self.output.split());
    }

    pub(super) fn receive(&mut self) -> Option<Message> {
        self.send();
        loop {
            if let Some(message) = Message::parse(&mut self.input).unwrap() {
                if let Message::ErrorResponse(body) = &message {
                    self.last_error = field(body.fields(), b'M');
                }
                return Some(message);
            }
            let mut buffer = [0; 1 << 16];
            let length = self.socket.read(&mut buffer).ok().filter(|length| *length > 0)?;
            self.input.extend(&buffer[..length]);
        }
    }
}

fn field(mut fields: ErrorFields, kind: u8) -> String {
    String::from_utf8_lossy(fields.find(|field| Ok(field.type_() == kind)).unwrap().unwrap().value_bytes()).into()
}

pub(super) fn summary(message: Message) -> String {
    match message {
        Message::ParseComplete => "parsed".into(),
        Message::BindComplete => "bound".into(),
        Message::CloseComplete => "released".into(),
        Message::NoData => "no data".into(),
        Message::EmptyQueryResponse => "empty".into(),
        Message::PortalSuspended => "suspended".into(),
        Message::CommandComplete(body) => body.tag().unwrap().into(),
        Message::ReadyForQuery(body) => format!("ready {}", body.status() as char),
        Message::ErrorResponse(body) => format!("error {}", field(body.fields(), b'C')),
        Message::NoticeResponse(body) => format!("notice {}", field(body.fields(), b'C')),
        Message::ParameterStatus(body) => format!("{} = {}", body.name().unwrap(), body.value().unwrap()),
        Message::ParameterDescription(body) => format!("takes {:?}", body.parameters().collect::<Vec<_>>().unwrap()),
        Message::DataRow(body) => format!("row {}", body.buffer().escape_ascii()),
        Message::RowDescription(body) => {
            let fields = body.fields().map(|f| Ok((f.name().to_owned(), f.type_oid(), f.type_modifier(), f.format())));
            format!("columns {:?}", fields.collect::<Vec<_>>().unwrap())
        }
        Message::CopyOutResponse(body) => {
            format!("copy {} {:?}", body.format(), body.column_formats().collect::<Vec<_>>().unwrap())
        }
        Message::CopyData(body) => format!("data {}", body.data().escape_ascii()),
        Message::CopyDone => "copied".into(),
        _ => "something else".into(),
    }
}

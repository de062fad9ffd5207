//! All that a server sends in reply to one request, in a form that can be compared.

use fallible_iterator::FallibleIterator;
use postgres::types::Type;
use postgres_protocol::message::backend::{DataRowBody, ErrorResponseBody, Message, RowDescriptionBody};

use super::raw::summary;
use super::{Raw, render};

#[derive(Clone, Debug, Default)]
pub struct Response {
    /// The name and type of each column, for each result.
    pub results: Vec<Vec<(String, Type)>>,
    /// The rows of all the results, as rendered values with `|` between them. A row of no columns is `()`.
    pub rows: Vec<String>,
    /// The values that are not NULL, row after row, as they were sent.
    pub texts: Vec<String>,
    /// The number in the last command tag.
    pub count: Option<u64>,
    pub error: Option<ServerError>,
    /// Every message, as [`Raw::reply`] words it.
    pub replies: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ServerError {
    pub state: String,
    /// The message, the detail and the hint, one to a line.
    pub text: String,
}

impl Raw {
    /// Sends what is waiting, and reads up to the next ReadyForQuery.
    pub fn response(&mut self) -> Response {
        let mut response = Response::default();
        loop {
            let message = self.receive().expect("the server keeps the connection, and answers within a minute");
            match &message {
                Message::RowDescription(body) => response.results.push(columns(body)),
                Message::DataRow(body) => {
                    let values = values(body);
                    response.rows.push(row(&values));
                    response.texts.extend(values.into_iter().flatten());
                }
                Message::ErrorResponse(body) => response.error = Some(error(body)),
                Message::CommandComplete(body) => {
                    response.count = body.tag().unwrap().rsplit(' ').next().and_then(|count| count.parse().ok());
                }
                _ => {}
            }
            let is_last = matches!(message, Message::ReadyForQuery(_));
            response.replies.push(summary(message));
            if is_last {
                return response;
            }
        }
    }
}

fn columns(body: &RowDescriptionBody) -> Vec<(String, Type)> {
    let ty = |oid| Type::from_oid(oid).unwrap_or(Type::UNKNOWN);
    body.fields().map(|field| Ok((field.name().to_owned(), ty(field.type_oid())))).collect().unwrap()
}

fn values(body: &DataRowBody) -> Vec<Option<String>> {
    let text = |range| String::from_utf8_lossy(&body.buffer()[range]).into_owned();
    body.ranges().map(|range| Ok(range.map(text))).collect().unwrap()
}

fn row(values: &[Option<String>]) -> String {
    let rendered: Vec<String> = values.iter().map(|value| render(value.as_deref())).collect();
    if rendered.is_empty() { "()".into() } else { rendered.join("|") }
}

fn error(body: &ErrorResponseBody) -> ServerError {
    let mut state = String::new();
    let mut lines = Vec::new();
    let mut fields = body.fields();
    while let Some(field) = fields.next().unwrap() {
        let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
        match field.type_() {
            b'C' => state = value,
            b'M' | b'D' | b'H' => lines.push(value),
            _ => {}
        }
    }
    ServerError { state, text: lines.join("\n") }
}

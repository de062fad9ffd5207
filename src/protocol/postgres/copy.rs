//! The messages of `COPY`. Drivers count on each row having a message of its own.

use futures::TryStreamExt;

use super::link::Link;
use super::portal::{complete, encoders, require_room};
use super::{Flow, Stop};
use crate::command::Tag;
use crate::command::copy::CopyIn;
use crate::error;
use crate::session::Session;
use crate::types::copy::CopyWriter;
use crate::types::{Batches, Column, Format, Zone};

const DATA: u8 = b'd';

pub async fn send(
    link: &mut Link,
    mut batches: Batches,
    columns: &[Column],
    writer: &CopyWriter,
    zone: Zone,
) -> Flow<()> {
    let format = writer.format.values();
    link.socket.replies.write(b'H', |out| write_formats(format, columns.len(), out))?;
    // A binary header shares a message with the first row, as in PostgreSQL.
    let (mut start, mut count) = (writer.start(columns), 0);
    if format == Format::Text && !start.is_empty() {
        link.socket.replies.write(DATA, |out| out.append(&mut start))?;
    }
    while let Some(batch) = link.run_cancellably(batches.try_next()).await? {
        let encoders = encoders(batch.columns().iter(), columns, |_| format, zone)?;
        require_room(&batch, columns)?;
        for row in 0..batch.num_rows() {
            link.socket.replies.write(DATA, |out| {
                if !start.is_empty() {
                    out.append(&mut start);
                }
                writer.row(&encoders, row, out);
            })?;
            if link.socket.replies.is_full() {
                link.flush().await?;
            }
        }
        count += batch.num_rows();
    }
    start.extend(writer.end());
    if !start.is_empty() {
        link.socket.replies.write(DATA, |out| out.append(&mut start))?;
    }
    link.socket.replies.write(b'c', |_| {})?;
    Ok(complete(&mut link.socket.replies, Tag::Copy.after(count))?)
}

/// Takes a client's data up to its end. After an error the connection passes over the rest.
pub async fn receive(link: &mut Link, session: &mut Session, mut copy: CopyIn) -> Flow<()> {
    link.socket.replies.write(b'G', |out| write_formats(copy.format, copy.columns, out))?;
    link.flush().await?;
    loop {
        let frame = link.read_in_statement().await?;
        let body = frame.body.map_err(|length| link.too_long(length))?;
        match frame.tag {
            DATA => copy.push(&body)?,
            b'c' => break,
            b'f' => {
                let why = String::from_utf8_lossy(body.strip_suffix(b"\0").unwrap_or(&body));
                return Err(error!(QUERY_CANCELED, "COPY from stdin failed: {why}").into());
            }
            // A driver may have sent these before it knew that the statement was a COPY.
            b'H' | b'S' => {}
            tag => {
                return Err(Stop::Fatal(error!(
                    PROTOCOL_VIOLATION,
                    "unexpected message type {tag} during COPY from stdin"
                )));
            }
        }
    }
    let completion = link.run_cancellably(session.end_copy(copy)).await?;
    Ok(complete(&mut link.socket.replies, completion)?)
}

/// The body of CopyOutResponse and CopyInResponse.
fn write_formats(format: Format, columns: usize, out: &mut Vec<u8>) {
    let code = u8::from(format == Format::Binary);
    out.push(code);
    out.extend((columns as u16).to_be_bytes());
    out.extend([0, code].repeat(columns));
}

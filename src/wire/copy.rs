//! The messages of `COPY`. Drivers count on each row having a message of its own.

use futures::TryStreamExt;
use pgwire::messages::response::CommandComplete;

use super::Flow;
use super::link::Link;
use super::portal::encoders;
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
    while let Some(batch) = link.attend(batches.try_next()).await? {
        let encoders = encoders(&batch, columns, |_| format, zone)?;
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
    link.socket.replies.send(CommandComplete::new(format!("COPY {count}")));
    Ok(())
}

/// The body of CopyOutResponse and CopyInResponse.
fn write_formats(format: Format, columns: usize, out: &mut Vec<u8>) {
    let code = u8::from(format == Format::Binary);
    out.push(code);
    out.extend((columns as u16).to_be_bytes());
    out.extend([0, code].repeat(columns));
}

//! What the system asks of the server: to stop, or to read its config again.
//!
//! A signal counts from when it is subscribed to, also if it comes before anything waits for it.

use futures::{Stream, StreamExt, stream};
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;

/// SIGTERM and Ctrl-C, as they come.
#[cfg(unix)]
fn stops() -> Result<impl Stream<Item = ()>> {
    // A write past `ulimit -f` should fail as on a full disk, and SIGXFSZ would end the process instead.
    drop(signal(SignalKind::from_raw(25))?);
    Ok(stream::select(each(SignalKind::terminate())?, each(SignalKind::interrupt())?))
}

#[cfg(unix)]
pub fn reloads() -> Result<impl Stream<Item = ()> + Unpin> {
    each(SignalKind::hangup())
}

#[cfg(unix)]
fn each(kind: SignalKind) -> Result<impl Stream<Item = ()> + Unpin> {
    let mut signal = signal(kind)?;
    Ok(stream::poll_fn(move |context| signal.poll_recv(context)))
}

#[cfg(not(unix))]
fn stops() -> Result<impl Stream<Item = ()>> {
    let mut signal = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |context| signal.poll_recv(context)))
}

#[cfg(not(unix))]
pub fn reloads() -> Result<impl Stream<Item = ()> + Unpin> {
    Ok(stream::pending())
}

/// The first request to stop fires `asked`, and the second `insisted`.
pub struct Stop {
    pub asked: CancellationToken,
    pub insisted: CancellationToken,
    _watcher: AbortOnDropHandle<()>,
}

impl Stop {
    pub fn watch() -> Result<Self> {
        let (asked, insisted) = (CancellationToken::new(), CancellationToken::new());
        let in_turn = stops()?.zip(stream::iter([asked.clone(), insisted.clone()]));
        let watcher = tokio::spawn(in_turn.for_each(async |((), token)| token.cancel()));
        Ok(Self { asked, insisted, _watcher: AbortOnDropHandle::new(watcher) })
    }
}

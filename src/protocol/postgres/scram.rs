//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677).
//!
//! The client proves that it knows the password by signing the whole exchange, and the server signs
//! it back. With channel binding the exchange also holds a hash of the certificate that the client
//! saw, so nobody can sit in between even if that certificate is self-signed.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use pgwire::messages::startup::Authentication;

use super::request::read_sasl_start;
use super::socket::{Frame, Socket};
use super::startup::MESSAGE_LIMIT;
use super::{Flow, Stop};
use crate::error::{Error, Result};
use crate::server::{Attempt, Verifier};
use crate::types::utf8;
use crate::{bail, error};

const PLAIN: &str = "SCRAM-SHA-256";
const BOUND: &str = "SCRAM-SHA-256-PLUS";

/// Runs the SCRAM exchange. `binding` is the hash of the server's certificate, on a connection that can be bound to it.
pub async fn authenticate(
    socket: &mut Socket,
    user: &str,
    verifier: &Verifier,
    binding: Option<&[u8]>,
    attempt: Attempt<'_>,
) -> Flow<()> {
    let mechanisms = binding.map(|_| BOUND).into_iter().chain([PLAIN]).map(String::from).collect();
    let first = ask(socket, Authentication::SASL(mechanisms)).await?;
    let (mechanism, first) = read_sasl_start(&first)?;
    let (channel, client_first) = read_header(mechanism, first, binding)?;

    let nonce = attribute(client_first, "r=")?.to_owned() + &BASE64_STANDARD.encode(rand::random::<[u8; 18]>());
    let server_first = format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&verifier.salt), verifier.iterations);
    let last = ask(socket, Authentication::SASLContinue(server_first.clone().into())).await?;

    let (client_last, proof) = utf8(&last)?.rsplit_once(",p=").ok_or_else(malformed)?;
    if attribute(client_last, "r=")? != nonce {
        return Err(malformed().into());
    }
    if attribute(client_last, "c=")? != BASE64_STANDARD.encode(channel) {
        return Err(error!(INVALID_AUTHORIZATION_SPECIFICATION, "SCRAM channel binding check failed").into());
    }
    let exchange = format!("{client_first},{server_first},{client_last}");
    let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), exchange.as_bytes());
    let proof = BASE64_STANDARD.decode(proof).map_err(|_| malformed())?;
    let client_key: Vec<u8> = proof.iter().zip(sign(&verifier.stored_key).as_ref()).map(|(a, b)| a ^ b).collect();
    let verdict = verify_slices_are_equal(digest::digest(&digest::SHA256, &client_key).as_ref(), &verifier.stored_key);
    attempt.wait(verdict.is_ok()).await?;
    verdict.map_err(|_| error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\""))?;

    let signature = format!("v={}", BASE64_STANDARD.encode(sign(&verifier.server_key)));
    socket.replies.send(Authentication::SASLFinal(signature.into()));
    Ok(())
}

async fn ask(socket: &mut Socket, question: Authentication) -> Flow<Bytes> {
    socket.replies.send(question);
    socket.flush().await?;
    match socket.read(MESSAGE_LIMIT).await? {
        Frame { tag: b'p', body: Ok(answer) } => Ok(answer),
        // psql leaves here to ask its user for the password.
        Frame { tag: b'X', .. } => Err(Stop::Gone),
        _ => Err(malformed().into()),
    }
}

/// Splits the client's first message into what it must later sign as its channel, and the rest.
fn read_header<'a>(mechanism: &str, first: &'a str, binding: Option<&[u8]>) -> Result<(Vec<u8>, &'a str)> {
    let (flag, rest) = first.split_once(",,").ok_or_else(malformed)?;
    let bound = match (mechanism, flag, binding) {
        (BOUND, "p=tls-server-end-point", Some(hash)) => hash,
        (PLAIN, "n", _) | (PLAIN, "y", None) => &[],
        // The client would have bound the channel had it seen our offer, so someone removed that.
        (PLAIN, "y", Some(_)) => bail!(INVALID_AUTHORIZATION_SPECIFICATION, "SCRAM channel binding negotiation error"),
        _ => return Err(malformed()),
    };
    Ok(([flag.as_bytes(), b",,", bound].concat(), rest))
}

fn attribute<'a>(message: &'a str, key: &str) -> Result<&'a str> {
    message.split(',').find_map(|attribute| attribute.strip_prefix(key)).ok_or_else(malformed)
}

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "malformed SCRAM message")
}

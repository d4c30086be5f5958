//! Reading a request's body.

use std::{error::Error, io, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::Failure;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Fails with `too_big` as soon as the body is known to be over `limit`.
pub(super) async fn read(
    mut body: Body,
    limit: usize,
    too_big: &'static str,
) -> Result<Bytes, Failure> {
    let too_big =
        || Failure::too_large(too_big).because(format_args!("the limit is {limit} bytes"));
    let declared = body.size_hint().exact().map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
    if declared.is_some_and(|bytes| bytes > limit) {
        return Err(too_big());
    }
    let gather = async {
        // Pieces are copied at once, because each keeps a whole read buffer alive.
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(piece) = frame.map_err(broken)?.into_data() else { continue };
            let length = whole.len() + piece.len();
            if length > limit {
                return Err(too_big());
            } else if Some(piece.len()) == declared {
                return Ok(piece);
            } else if length > whole.capacity() {
                whole.reserve_exact((2 * length).min(declared.unwrap_or(limit)) - whole.len());
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    };
    timeout(TIME_LIMIT, gather).await.map_err(|_| timed_out())?
}

fn timed_out() -> Failure {
    Failure::new(StatusCode::REQUEST_TIMEOUT, "REQUEST_TIMEOUT")
}

fn broken(error: axum::Error) -> Failure {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut from_socket = causes.filter_map(<dyn Error>::downcast_ref::<io::Error>);
    match from_socket.find(|cause| cause.kind() == io::ErrorKind::TimedOut) {
        Some(stalled) => timed_out().because(stalled),
        None => Failure::bad_request("INVALID_REQUEST").because(error),
    }
}

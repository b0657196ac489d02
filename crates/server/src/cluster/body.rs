//! A request's body at a replica: in memory if it is small, so that it can be read and sent again.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use crate::error::{ApiError, ApiResult};
use crate::extract::patient;

const READ_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) enum Payload {
    Whole(Bytes),
    /// Empty once it has been sent.
    Stream(Option<Body>),
}

impl Payload {
    /// Reads it only if its length is known to be within `limit`. Another may be a stream that waits for its reply.
    pub(super) async fn if_short(body: Body, limit: usize) -> ApiResult<Self> {
        match body.size_hint().upper() {
            Some(length) if length <= limit as u64 => Self::up_to(body, limit).await,
            _ => Ok(Self::Stream(Some(body))),
        }
    }

    /// One that proves longer than `limit` is passed on as a stream, for the node to judge.
    pub(super) async fn up_to(body: Body, limit: usize) -> ApiResult<Self> {
        if body.size_hint().lower() > limit as u64 {
            return Ok(Self::Stream(Some(body)));
        }
        let read = async {
            let (mut chunks, mut whole) = (patient(body), Vec::new());
            while let Some(chunk) = chunks.next().await {
                whole.extend_from_slice(&chunk.map_err(|error| ApiError::invalid(error.to_string()))?);
                if whole.len() > limit {
                    return Ok(Self::Stream(Some(Body::from_stream(stream::iter([Ok(whole.into())]).chain(chunks)))));
                }
            }
            Ok(Self::Whole(whole.into()))
        };
        let late = || ApiError::invalid(format!("the body took more than {} s to arrive", READ_TIMEOUT.as_secs()));
        tokio::time::timeout(READ_TIMEOUT, read).await.map_err(|_| late())?
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        if let Self::Whole(bytes) = self { Some(bytes) } else { None }
    }

    /// `None` for a stream that has been sent.
    pub(super) fn take(&mut self) -> Option<Body> {
        match self {
            Self::Whole(bytes) => Some(bytes.clone().into()),
            Self::Stream(body) => body.take(),
        }
    }
}

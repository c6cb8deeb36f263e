//! Query strings: filters and paging.

use std::error::Error;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use sensor_core::report::{Receiver, Session, SourceState};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::ApiError;

/// Like [`Query`], but refuses in JSON.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Query::try_from_uri(&parts.uri).map(|Query(query)| Parameters(query)).map_err(|rejection| {
            let cause = rejection.source().unwrap_or(&rejection);
            ApiError::new(StatusCode::BAD_REQUEST, format!("bad query: {cause}"))
        })
    }
}

/// For a route that takes none, so that a filter is never silently ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// What the lists of sessions and of receivers take.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// Any part of the source string.
    source: Option<String>,
    /// `active`, `idle`, `silent` or `exited`.
    #[param(value_type = Option<String>)]
    state: Option<State>,
    /// A host's address, with or without a receiver's port.
    #[param(value_type = Option<String>)]
    receiver: Option<ReceiverAddress>,
    /// At most this many rows.
    #[param(value_type = Option<usize>, default = 1000, maximum = 10000)]
    limit: Limit,
    /// The rows after this many.
    offset: usize,
}

impl Selection {
    /// Whether `source` and `state` fit.
    pub fn has_source(&self, session: &Session) -> bool {
        self.state.as_ref().is_none_or(|state| state.0 == session.state)
            && self.source.as_ref().is_none_or(|part| session.source.to_string().contains(part))
    }

    pub fn has_receiver(&self, receiver: &Receiver) -> bool {
        self.receiver.as_ref().is_none_or(|wanted| {
            wanted.host == *receiver.address.ip()
                && wanted.port.is_none_or(|port| port == receiver.address.port())
        })
    }

    pub fn has_session(&self, session: &Session) -> bool {
        self.has_source(session)
            && (self.receiver.is_none() || session.receivers.iter().any(|r| self.has_receiver(r)))
    }

    pub fn page<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        self.limit.page(all, self.offset)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct State(SourceState);

impl TryFrom<String> for State {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let found = SourceState::ALL.into_iter().find(|state| state.name() == text);
        found.map(State).ok_or_else(|| {
            format!("expected one of {}", SourceState::ALL.map(SourceState::name).join(", "))
        })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ReceiverAddress {
    host: Ipv4Addr,
    port: Option<u16>,
}

impl ReceiverAddress {
    /// `named` is a host, or a host and port.
    pub fn covers(&self, named: &str) -> bool {
        named.split(':').next() == Some(&self.host.to_string())
            && (self.port.is_none() || !named.contains(':') || named == self.to_string())
    }
}

impl fmt::Display for ReceiverAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddrV4::new(self.host, port).fmt(f),
            None => self.host.fmt(f),
        }
    }
}

impl TryFrom<String> for ReceiverAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let with_port =
            |address: SocketAddrV4| Self { host: *address.ip(), port: Some(address.port()) };
        text.parse()
            .map(with_port)
            .or_else(|_| text.parse().map(|host| Self { host, port: None }))
            .map_err(|_| "expected an IPv4 address, with or without a port")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "usize")]
pub struct Limit(pub usize);

impl Limit {
    pub fn page<'a, T>(&self, all: &'a [T], offset: usize) -> &'a [T] {
        let rest = all.get(offset..).unwrap_or_default();
        &rest[..rest.len().min(self.0)]
    }
}

impl Default for Limit {
    fn default() -> Self {
        Limit(1_000)
    }
}

impl TryFrom<usize> for Limit {
    type Error = String;

    fn try_from(limit: usize) -> Result<Self, String> {
        const MOST: usize = 10_000;
        (limit <= MOST)
            .then_some(Limit(limit))
            .ok_or_else(|| format!("expected at most {MOST}; get the rest page by page"))
    }
}

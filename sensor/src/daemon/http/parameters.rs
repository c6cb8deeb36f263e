//! Query strings: filters and paging.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddrV4};

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use sensor_core::report::{Receiver, Session, SourceState};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use super::ApiError;
use super::name_filter::{self, Label};

/// Like [`Query`], but reports a bad query string in JSON.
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

/// For a route with no parameters. It refuses any, so that a filter is never silently ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

/// The parameters of the lists of sessions and of receivers.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SessionSelection {
    /// Any part of the source string.
    source: Option<String>,
    /// `active`, `idle`, `silent` or `exited`.
    #[param(value_type = Option<String>)]
    #[serde(deserialize_with = "state")]
    state: Option<SourceState>,
    /// A host's address, with or without a receiver's port.
    #[param(value_type = Option<String>)]
    receiver: Option<ReceiverAddress>,
    /// The name of an inventory entry that matches the source or a receiver's host.
    name: Option<String>,
    /// An inventory label of the source or of a receiver's host, as in `team=trading`.
    #[param(value_type = Option<String>)]
    label: Option<Label>,
    /// At most this many rows.
    #[param(value_type = Option<usize>, default = 1000, maximum = 10000)]
    limit: Limit,
    /// The rows after this many.
    offset: usize,
}

impl SessionSelection {
    /// Whether the session matches both `source` and `state`.
    pub fn has_source(&self, session: &Session) -> bool {
        self.state.is_none_or(|state| state == session.state)
            && self.source.as_ref().is_none_or(|part| session.source.to_string().contains(part))
    }

    pub fn has_receiver(&self, receiver: &Receiver) -> bool {
        self.receiver.as_ref().is_none_or(|wanted| wanted.matches(&receiver.address.to_string()))
    }

    pub fn has_session(&self, session: &Session) -> bool {
        self.has_source(session)
            && (self.receiver.is_none() || session.receivers.iter().any(|r| self.has_receiver(r)))
            && self.has_names(session, session.receivers.iter().map(AsRef::as_ref))
    }

    /// Whether the session's source and these receivers match `name` and `label`.
    pub fn has_names<'a>(
        &self,
        session: &'a Session,
        receivers: impl Iterator<Item = &'a Receiver> + Clone,
    ) -> bool {
        let parties = receivers.map(|it| &*it.inventory).chain([&*session.inventory]);
        name_filter::selects(&self.name, &self.label, parties)
    }

    pub fn page<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        self.limit.page(all, self.offset)
    }
}

fn state<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SourceState>, D::Error> {
    let state = one_of(&String::deserialize(from)?, SourceState::ALL, SourceState::name);
    state.map(Some).map_err(de::Error::custom)
}

/// Finds the value with this name. The error lists the names.
pub fn one_of<T: Copy, const N: usize>(
    text: &str,
    all: [T; N],
    name: fn(T) -> &'static str,
) -> Result<T, String> {
    let found = all.into_iter().find(|it| name(*it) == text);
    found.ok_or_else(|| format!("expected one of {}", all.map(name).join(", ")))
}

/// An IPv4 address, with or without a port, in the form in which the report writes it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ReceiverAddress(pub String);

impl ReceiverAddress {
    /// `other` is a host, or a host and port. The ports are compared only if both have one.
    pub fn matches(&self, other: &str) -> bool {
        self.0.split(':').zip(other.split(':')).all(|(own, other)| own == other)
    }
}

impl TryFrom<String> for ReceiverAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let with_port = text.parse::<SocketAddrV4>().map(|it| it.to_string());
        let address = with_port.or_else(|_| text.parse::<Ipv4Addr>().map(|it| it.to_string()));
        address.map(Self).map_err(|_| "expected an IPv4 address, with or without a port")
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
        const MAX: usize = 10_000;
        (limit <= MAX)
            .then_some(Limit(limit))
            .ok_or_else(|| format!("expected at most {MAX}; get the rest page by page"))
    }
}

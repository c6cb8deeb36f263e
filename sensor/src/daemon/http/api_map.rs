//! The JSON routes for the map of the plant.

use std::net::Ipv4Addr;

use axum::extract::State;
use sensor_core::report::{Group, MappedTopic, UmContext};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::parameters::{Limit, Parameters};
use super::{App, Reply};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MapSelection {
    /// Any part of a topic's name, a context's id or a group's address.
    name: String,
    /// A host that runs the context, publishes or asks for the topic, or has joined the group.
    #[param(value_type = Option<String>)]
    host: Option<Ipv4Addr>,
    /// At most this many rows.
    #[param(value_type = Option<usize>, default = 1000, maximum = 10000)]
    limit: Limit,
    /// The rows after this many.
    offset: usize,
}

impl MapSelection {
    fn has<'a>(&self, name: &str, mut hosts: impl Iterator<Item = &'a Ipv4Addr>) -> bool {
        name.contains(&self.name) && self.host.is_none_or(|host| hosts.any(|&it| it == host))
    }
}

/// Defines the page of a list, and the route that gives it.
macro_rules! map_route {
    ($(#[$doc:meta])* $path:literal, $list:ident, $page:ident, $row:ty, $is_selected:expr) => {
        #[derive(Serialize, ToSchema)]
        struct $page<'a> {
            #[schema(value_type = Vec<$row>)]
            $list: &'a [&'a $row],
            total: usize,
            /// Always true: the list has only what the mirror has shown.
            lower_bound: bool,
        }

        $(#[$doc])*
        #[utoipa::path(get, path = $path, params(MapSelection), responses((status = OK, body = $page)))]
        pub async fn $list(State(app): State<App>, Parameters(selection): Parameters<MapSelection>) -> Reply {
            app.snapshot_json(&app.list_queue, move |snapshot, out| {
                let is_selected: fn(&MapSelection, &$row) -> bool = $is_selected;
                let rows = snapshot.report.$list.iter().map(|it| -> &$row { it });
                let all = Vec::from_iter(rows.filter(|it| is_selected(&selection, it)));
                let $list = selection.limit.page(&all, selection.offset);
                serde_json::to_writer(out, &$page { $list, total: all.len(), lower_bound: true })
            })
            .await
        }
    };
}

map_route!(
    /// UM contexts, by their topic resolution.
    "/api/v1/contexts", contexts, ContextPage, UmContext,
    |selection, it| {
        selection.has(it.id.as_deref().unwrap_or_default(), [it.address.ip()].into_iter())
    }
);

map_route!(
    /// Topics, with their sources and the hosts that ask for them.
    "/api/v1/topics", topics, TopicPage, MappedTopic,
    |selection, it| {
        selection.has(&it.name, it.sources.iter().map(|it| it.endpoint.ip()).chain(&it.queried_by))
    }
);

map_route!(
    /// Multicast groups, with their members and their load.
    "/api/v1/groups", groups, GroupPage, Group,
    |selection, it| selection.has(&it.group.to_string(), it.members.iter())
);

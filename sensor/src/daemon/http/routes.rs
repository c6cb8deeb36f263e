//! The routes, and their description in OpenAPI. The router takes its paths from that
//! description, so neither can have a route that the other lacks.

use std::collections::BTreeMap;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router, middleware};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use super::error::ErrorBody;
use super::query::{NoParameters, Parameters};
use super::{ApiError, App, JSON, access, api, history, monitoring};

macro_rules! routes {
    ($($module:ident::$handler:ident),* $(,)?) => {
        #[derive(OpenApi)]
        #[openapi(
            paths($($module::$handler),*),
            components(schemas(ErrorBody)),
            security(("token" = []), ()),
        )]
        struct Routes;

        /// By operation id.
        fn handlers() -> BTreeMap<&'static str, MethodRouter<App>> {
            BTreeMap::from([$((stringify!($handler), get($module::$handler))),*])
        }
    };
}

routes![
    monitoring::metrics,
    monitoring::health,
    monitoring::readiness,
    api::report,
    api::sessions,
    api::receivers,
    api::findings,
    api::alerts,
    history::events,
    history::past_alerts,
    history::past_alert,
    history::past_sessions,
    self::description,
];

pub fn router(app: App) -> Router {
    let mut handlers = handlers();
    let mut router = Router::new().route("/", get(Html(include_str!("index.html"))));
    for (path, item) in Routes::openapi().paths.paths {
        if let Some(handler) = item.get.and_then(|get| handlers.remove(&*get.operation_id?)) {
            router = router.route(&path, handler);
        }
    }
    router
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such route; / lists them"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes GET")
        })
        .layer(DefaultBodyLimit::max(access::MOST_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), access::guard))
        .with_state(app)
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, body = Object)))]
async fn description(_: Parameters<NoParameters>) -> Json<openapi::OpenApi> {
    let mut document = Routes::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = ResponseBuilder::new()
        .description("An error, with its cause")
        .content(JSON, Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    for operation in document.paths.paths.values_mut().filter_map(|item| item.get.as_mut()) {
        // They would be the names of Rust modules.
        operation.tags = None;
        operation.responses.responses.insert("default".to_owned(), RefOr::T(error.clone()));
    }
    Json(document)
}

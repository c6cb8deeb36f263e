//! The routes, and their description in OpenAPI. The router takes its paths from that
//! description, so neither can have a route that the other lacks.

use std::collections::BTreeMap;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter};
use axum::{Json, Router, middleware};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use super::query::{NoParameters, Parameters};
use super::{ApiError, App, JSON, access, api, digests, history, monitoring, pages, recordings};

/// The routes' description, and their handlers by operation id.
type Routes = (openapi::OpenApi, BTreeMap<&'static str, Handler>);
type Handler = fn(MethodFilter) -> MethodRouter<App>;

/// Defines `table()` for the handlers named.
macro_rules! routes {
    ($($module:ident::$handler:ident),* $(,)?) => {
        fn table() -> Routes {
            #[derive(utoipa::OpenApi)]
            #[openapi(
                paths($($module::$handler),*),
                components(schemas(super::error::ErrorBody)),
                security(("token" = []), ()),
            )]
            struct Description;

            let handlers: [(_, Handler); _] =
                [$((stringify!($handler), |method| axum::routing::on(method, $module::$handler))),*];
            (<Description as utoipa::OpenApi>::openapi(), handlers.into())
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
    recordings::recordings,
    recordings::recording,
    recordings::freeze,
    digests::watch,
    digests::blocks,
    self::description,
];

pub fn router(app: App) -> Router {
    let (description, mut handlers) = table();
    let mut router = pages::router();
    for (path, item) in description.paths.paths {
        for (method, operation) in [(MethodFilter::GET, item.get), (MethodFilter::POST, item.post)]
        {
            if let Some(handler) = operation.and_then(|it| handlers.remove(&*it.operation_id?)) {
                router = router.route(&path, handler(method));
            }
        }
    }
    router
        .fallback(not_found)
        .method_not_allowed_fallback(async || {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route does not take that method; try GET",
            )
        })
        .layer(DefaultBodyLimit::max(access::MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), access::guard))
        .with_state(app)
}

async fn not_found(request: Request) -> Response {
    if pages::is_wanted_by(&request) && !request.uri().path().starts_with("/api/") {
        return pages::not_found(&request);
    }
    let why = "no such route; /api/v1/openapi.json lists them";
    ApiError::new(StatusCode::NOT_FOUND, why).into_response()
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, body = Object)))]
async fn description(_: Parameters<NoParameters>) -> Json<openapi::OpenApi> {
    let mut document = table().0;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = ResponseBuilder::new()
        .description("An error, with its cause")
        .content(JSON, Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    let items = document.paths.paths.values_mut();
    for operation in items.flat_map(|item| item.get.iter_mut().chain(&mut item.post)) {
        // They would be the names of Rust modules.
        operation.tags = None;
        operation.responses.responses.insert("default".to_owned(), RefOr::T(error.clone()));
    }
    Json(document)
}

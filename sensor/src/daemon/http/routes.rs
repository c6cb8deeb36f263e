//! The JSON routes. To add one, give its handler a `#[utoipa::path]` and list it in `json_routes`.
//! That attribute sets both the route and its OpenAPI description, so the two always agree.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parameters::{NoParameters, Parameters};
use super::{
    ApiError, App, JSON, Reply, access, api_digests, api_history, api_map, api_past,
    api_recordings, api_snapshot, monitoring, pages,
};

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(super::error::ErrorBody)), security(("token" = []), ()))]
struct Description;

fn json_routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(<Description as utoipa::OpenApi>::openapi())
        .routes(routes!(monitoring::metrics))
        .routes(routes!(monitoring::health))
        .routes(routes!(monitoring::readiness))
        .routes(routes!(api_snapshot::report))
        .routes(routes!(api_snapshot::sessions))
        .routes(routes!(api_snapshot::receivers))
        .routes(routes!(api_snapshot::findings))
        .routes(routes!(api_snapshot::alerts))
        .routes(routes!(api_map::contexts))
        .routes(routes!(api_map::topics))
        .routes(routes!(api_map::groups))
        .routes(routes!(api_history::events))
        .routes(routes!(api_history::past_alerts))
        .routes(routes!(api_history::past_alert))
        .routes(routes!(api_history::past_sessions))
        .routes(routes!(api_past::stalls))
        .routes(routes!(api_past::summary))
        .routes(routes!(api_recordings::recordings))
        .routes(routes!(api_recordings::recording))
        .routes(routes!(api_recordings::freeze))
        .routes(routes!(api_digests::watch))
        .routes(routes!(api_digests::blocks))
        .routes(routes!(description))
}

pub fn router(app: App) -> Router {
    let wrong_method = "this route does not take that method; try GET";
    pages::router()
        .merge(json_routes())
        .fallback(not_found)
        .method_not_allowed_fallback(async move || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, wrong_method)
        })
        .layer(middleware::from_fn_with_state(app.clone(), access::guard))
        .layer(middleware::from_fn(pages::errors::show_to_browsers))
        .with_state(app)
}

async fn not_found(request: Request) -> Response {
    if let Some(redirect) = pages::without_trailing_slash(request.uri()) {
        return redirect.into_response();
    }
    if pages::accepts_html(&request) && !request.uri().path().starts_with("/api/") {
        return pages::errors::no_such_page(&request);
    }
    let why = "no such route; /api/v1/openapi.json lists them";
    ApiError::new(StatusCode::NOT_FOUND, why).into_response()
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, body = Object)))]
async fn description(State(app): State<App>, _: Parameters<NoParameters>) -> Reply {
    app.json(&app.snapshot_queue, |_, out| Ok(serde_json::to_writer(out, &openapi_document())?))
        .await
}

fn openapi_document() -> openapi::OpenApi {
    let mut document = json_routes().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = ResponseBuilder::new()
        .description("An error, with its cause")
        .content(JSON, Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    let items = document.paths.paths.values_mut();
    for operation in items.flat_map(|item| item.get.iter_mut().chain(&mut item.post)) {
        operation.responses.responses.insert("default".to_owned(), RefOr::T(error.clone()));
    }
    document
}

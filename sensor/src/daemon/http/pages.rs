//! The pages.

pub fn router() -> axum::Router<super::App> {
    axum::Router::new()
        .route("/", axum::routing::get(axum::response::Html(include_str!("index.html"))))
}

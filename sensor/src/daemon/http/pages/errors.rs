//! Errors as pages. A browser gets one from every route, in place of JSON or bare text.

use std::fmt::Display;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::super::ApiError;
use super::{accepts_html, respond};
use crate::render::pages::{Layout, PageLinks, notice};

/// As an extension of a JSON error, this is the page that a browser gets for that error.
#[derive(Clone)]
pub struct ErrorPage {
    status: StatusCode,
    title: &'static str,
    pub(super) why: String,
}

impl ErrorPage {
    pub fn new(status: StatusCode, title: &'static str, why: impl Display) -> ErrorPage {
        ErrorPage { status, title, why: format!("{why:#}") }
    }

    pub fn not_found(title: &'static str, why: &str) -> ErrorPage {
        ErrorPage::new(StatusCode::NOT_FOUND, title, why)
    }

    pub(super) fn show(&self, layout: &Layout) -> Response {
        respond(self.status, layout.document(&[notice::error(self.title, &self.why)]))
    }

    /// For an error that no page's handler has made a layout for.
    pub(super) fn show_at(&self, path: &str) -> Response {
        self.show(&Layout { links: PageLinks::from_page(path), ..Layout::default() })
    }
}

pub fn no_such_page(request: &Request) -> Response {
    ErrorPage::not_found("No such page", "Check the address, or start from the overview.")
        .show_at(request.uri().path())
}

pub async fn show_to_browsers(request: Request, next: Next) -> Response {
    let browser_path = accepts_html(&request).then(|| request.uri().path().to_owned());
    let response = next.run(request).await;
    let Some(path) = browser_path else { return response };

    let (mut head, body) = response.into_parts();
    let titled = |why: &str| {
        ErrorPage::new(head.status, head.status.canonical_reason().unwrap_or("Error"), why)
    };
    let content_type = head.headers.get(header::CONTENT_TYPE);
    let is_text = content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
    let page = if let Some(page) = head.extensions.get::<ErrorPage>() {
        page.clone()
    } else if let Some(error) = head.extensions.get::<ApiError>() {
        titled(&error.message)
    } else if head.status.is_client_error() && is_text {
        // This is how axum refuses a path or a form that it cannot read.
        titled(&String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap_or_default()))
    } else {
        return Response::from_parts(head, body);
    };
    // The error's other headers stay, such as `Allow` and `WWW-Authenticate`.
    let (page_head, page_body) = page.show_at(&path).into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.extend(page_head.headers);
    Response::from_parts(head, page_body)
}

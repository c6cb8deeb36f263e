//! Pages that show no figures: an error, and the form to sign in.

use maud::html;

use super::{PageLinks, View};

pub fn error(title: &str, why: &str) -> View {
    let body = html! { div.notice { h1 { (title) } p.sentence { (why) } } };
    View::new("notice", title, body)
}

/// `next` is the page to open after signing in, without the leading `/`.
pub fn sign_in(links: &PageLinks, next: &str, was_wrong: bool) -> View {
    let body = html! {
        form #sign-in-form .notice method="post" action=[links.live("sign-in")] {
            h1 { "Sign in" }
            p { "This sensor takes a token. It is in the file that " code { "server.token_file" } " names." }
            @if was_wrong { p.bad role="alert" { "That is not the token." } }
            input type="hidden" name="next" value=(next);
            label for="token" { "Token" }
            input #token type="password" name="token" autocomplete="current-password" required autofocus;
            button { "Sign in" }
        }
    };
    View::new("sign-in", "Sign in", body)
}

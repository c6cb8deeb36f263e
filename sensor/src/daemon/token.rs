//! The secret that clients of the server must send, and the cookie that a browser gets for it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use ring::hmac;
use subtle::ConstantTimeEq;

use crate::text_file::{SizeLimit, read_text};

/// The type has neither `Debug` nor `Display`, so the secret cannot reach a log.
pub struct Token(Vec<u8>);

impl Token {
    pub fn read(path: &Path) -> Result<Token> {
        let content = read_text(path, SizeLimit::SECRET)
            .with_context(|| format!("cannot read server.token_file {}", path.display()))?;
        let token = content.trim_ascii().as_bytes();
        ensure!(
            (16..=1024).contains(&token.len()) && token.iter().all(u8::is_ascii_graphic),
            "server.token_file {} must hold one word of 16 to 1024 ASCII characters; \
             `openssl rand -hex 32` makes one",
            path.display()
        );
        Ok(Token(token.to_vec()))
    }

    /// Compares in constant time, so the duration reveals at most the token's length.
    pub fn matches(&self, offered: &[u8]) -> bool {
        self.0.ct_eq(offered).into()
    }

    /// A cookie's value: its expiry in Unix seconds, and an HMAC of that expiry. The cookie does
    /// not reveal the token. It stays valid after a restart, but not after the token changes.
    pub fn cookie_until(&self, end: i64) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, digest(&SHA256, &self.0).as_ref());
        let signature = hmac::sign(&key, format!("pages until {end}").as_bytes());
        format!("{end}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    pub fn accepts_cookie(&self, cookie: &str, now: i64) -> bool {
        let end = cookie.split('.').next().and_then(|end| end.parse().ok());
        end.is_some_and(|end| {
            now < end && self.cookie_until(end).as_bytes().ct_eq(cookie.as_bytes()).into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Token;

    #[test]
    fn a_cookie_ends_with_its_time_or_its_token() {
        let token = Token(b"0123456789abcdef".to_vec());
        let cookie = token.cookie_until(100);
        assert!(token.accepts_cookie(&cookie, 99));
        assert!(!token.accepts_cookie(&cookie, 100));
        assert!(!token.accepts_cookie(&cookie.replacen("100", "200", 1), 99));
        assert!(!Token(b"0123456789abcdeF".to_vec()).accepts_cookie(&cookie, 99));
    }
}

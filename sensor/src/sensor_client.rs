//! Reads JSON from the API of a running sensor, for `diff` and `inventory`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use ureq::http::{Request, StatusCode};

use crate::http_client::{Access, Client};
use crate::secret_url::Url;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A sensor answers 503 while other requests fill its queue.
const TRIES_WHILE_BUSY: usize = 20;
const BUSY_PAUSE: Duration = Duration::from_millis(250);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

pub struct SensorClient {
    pub url: Url,
    route: &'static str,
    client: Client,
}

impl SensorClient {
    /// `route` follows `/api/v1/`.
    pub fn new(url: &Url, route: &'static str, access: Access) -> Result<SensorClient> {
        ensure!(!url.reveal().contains('?'), "give the URL of {url} without a query");
        let client = Client::new(url, access, TIMEOUT)?;
        Ok(SensorClient {
            url: url.ending_in("/api/v1").ending_in(&format!("/{route}")),
            route,
            client,
        })
    }

    /// `rest` follows the route.
    pub fn get<T: DeserializeOwned>(&self, rest: &str) -> Result<T> {
        let SensorClient { url, route, .. } = self;
        let cannot_ask = || format!("cannot reach the sensor at {url}");
        let ask = || self.client.run(Request::get(url.reveal() + rest).body(())?);
        let mut response = ask().with_context(cannot_ask)?;
        for _ in 0..TRIES_WHILE_BUSY {
            if response.status() != StatusCode::SERVICE_UNAVAILABLE {
                break;
            }
            std::thread::sleep(BUSY_PAUSE);
            response = ask().with_context(cannot_ask)?;
        }
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let body = body.with_context(cannot_ask)?;
        match response.status() {
            StatusCode::OK => serde_json::from_slice(&body)
                .ok()
                .with_context(|| format!("{url} does not answer like a sensor: check the URL")),
            StatusCode::UNAUTHORIZED => bail!("{url} wants its token: give it with --token-file"),
            StatusCode::NOT_FOUND => bail!("{url} has no {route}: check that it is a sensor's URL"),
            status => {
                let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let cause = crate::plain_text::visible(answer["error"].as_str().unwrap_or(""), &[]);
                bail!("{url} answers {status}: {cause}")
            }
        }
    }
}

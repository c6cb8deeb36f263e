//! Chromium, driven by WebDriver.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const ENTER: &str = "\u{e007}";
/// Control and A, so that the next keys replace the text.
pub const SELECT_ALL: &str = "\u{e009}a\u{e000}";
pub const PASTE: &str = "\u{e009}v\u{e000}";

pub struct Browser {
    _driver: Process,
    url: String,
    _folder: TempDir,
}

impl Browser {
    pub fn start() -> Browser {
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("driver.log");
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdout(std::fs::File::create(&log).unwrap()).stderr(Stdio::null());
        let profile = format!("--user-data-dir={}", folder.path().join("profile").display());
        let driver = Process(command.spawn().unwrap());
        let mut browser = Browser { _driver: driver, url: String::new(), _folder: folder };
        browser.url = eventually("chromedriver's port", || {
            let log = std::fs::read_to_string(&log).unwrap();
            let port = log.split_once("successfully on port ")?.1.split_once('.')?.0;
            Some(format!("http://127.0.0.1:{port}/session"))
        });
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1280,600",
            &profile,
        ];
        // Chromium refuses to start its sandbox as root.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url = format!("{}/{}", browser.url, session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = ureq::post(format!("{}{path}", self.url));
        let request = request.config().http_status_as_error(false).build();
        let mut response = request.content_type("application/json").send(body.to_string()).unwrap();
        let answer = response.body_mut().read_to_string().unwrap();
        assert_eq!(response.status(), 200, "{path} {body}: {answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    pub fn go_offline(&self) {
        let none = json!({ "offline": true, "latency": 0, "download_throughput": 0, "upload_throughput": 0 });
        self.post("/chromium/network_conditions", json!({ "network_conditions": none }));
    }

    pub fn emulate_phone(&self) {
        let screen =
            json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    pub fn cookies(&self) -> Vec<Value> {
        self.devtools("Storage.getCookies", json!({}))["cookies"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// The visible text of the page.
    pub fn text(&self) -> String {
        self.eval("document.body.innerText").as_str().unwrap().to_owned()
    }

    /// The text of each visible element that matches `selector`.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!(
            "[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility())"
        );
        serde_json::from_value(self.eval(&format!("{all}.map(it => it.textContent)"))).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(text, || self.text().contains(text));
    }

    /// The WebDriver path of the first visible element that matches `selector` and contains `text`.
    #[track_caller]
    fn element(&self, selector: &str, text: &str) -> String {
        let found = self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].find(it => it.checkVisibility() && it.textContent.includes({text:?}))"
        ));
        let id = found[ELEMENT].as_str();
        format!(
            "/element/{}",
            id.unwrap_or_else(|| panic!("no {selector} with {text:?} in {}", self.text()))
        )
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.post(&format!("{}/click", self.element(selector, text)), json!({}));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, text: &str, keys: &str) {
        self.post(&format!("{}/value", self.element(selector, text)), json!({ "text": keys }));
    }

    /// Moves the mouse along the element, to each of these shares of its width. With two or more,
    /// the button is down on the way.
    #[track_caller]
    pub fn point(&self, selector: &str, shares: &[f64]) {
        let place = self.eval(&format!(
            "(it => (it.scrollIntoView({{ block: 'center' }}), it.getBoundingClientRect().toJSON()))(document.querySelector({selector:?}))"
        ));
        let [x, y, width, height] =
            ["x", "y", "width", "height"].map(|it| place[it].as_f64().unwrap());
        let to = |share: &f64| json!({ "type": "pointerMove", "x": (x + share * width) as i64, "y": (y + height / 2.0) as i64, "duration": 50 });
        let mut actions = Vec::from_iter(shares.iter().map(to));
        if shares.len() > 1 {
            actions.insert(1, json!({ "type": "pointerDown", "button": 0 }));
            actions.push(json!({ "type": "pointerUp", "button": 0 }));
        }
        actions.insert(0, json!({ "type": "pause", "duration": 100 }));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }),
        );
    }

    pub fn back(&self) {
        self.post("/back", json!({}));
    }

    /// The console's messages since the last call, with any Content Security Policy violations.
    pub fn console(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({ "type": "browser" }));
        let entries = entries.as_array().unwrap().iter().filter(|entry| entry["level"] != "DEBUG");
        entries.map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn assert_quiet_console(&self) {
        assert_eq!(self.console(), Vec::<String>::new());
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = ureq::delete(&self.url).call();
    }
}

//! The flight recorder, on captures that the daemon reads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::reference::{EXITED_SOURCE, UNRECOVERED, session};
use crate::support::*;

const TOKEN: &str = "a-token-for-the-tests";
const SECRET: &[u8] = b"SELL 500 ACME";

/// A state folder, a config and a capture.
struct Files(Folder);

impl Files {
    fn new(frames: impl IntoIterator<Item = Vec<u8>>) -> Files {
        let files = Files(Folder::new());
        let stamp = |(bytes, nth): (_, u64)| Frame {
            time: Duration::from_millis(1_700_000_000_000 + nth),
            bytes,
        };
        let frames: Vec<_> = frames.into_iter().zip(0..).map(stamp).collect();
        pcap::write(files.0.path("in.pcap"), &frames);
        files.0.file("token", TOKEN);
        files
    }

    fn command(&self, capture: &Path, config: &str) -> Command {
        let mut command = self.0.run(config);
        command.arg("--state-dir").arg(self.0.path("state")).arg("--read").arg(capture);
        command
    }

    /// A daemon with a token, and with these keys in `[recorder]`.
    fn with_token(&self, keys: &str) -> Daemon {
        let token = self.0.path("token");
        let config = format!("server.token_file = {token:?}\n[recorder]\nenabled = true\n{keys}");
        Daemon::start(&mut self.command(&self.0.path("in.pcap"), &config)).ready()
    }

    /// The modes and sizes of the recorder's files.
    fn recordings(&self) -> Vec<(u32, u64)> {
        let entries = fs::read_dir(self.0.path("state/recordings")).unwrap();
        let statuses = entries.map(|entry| entry.unwrap().metadata().unwrap());
        statuses.map(|status| (status.permissions().mode() & 0o777, status.len())).collect()
    }
}

fn data(count: u32, secrets: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(move |sqn| {
        let header = [(12 + secrets * SECRET.len()) as u32, 1, sqn].map(u32::to_be_bytes);
        frames::original(sqn, &[header.as_flattened(), &SECRET.repeat(secrets)].concat())
    })
}

fn call(daemon: &Daemon, method: &str, path: &str, token: &str) -> (u16, Vec<u8>) {
    let request =
        ureq::http::Request::builder().method(method).uri(format!("{}{path}", daemon.url));
    let request = request.header("Authorization", format!("Bearer {token}")).body("").unwrap();
    let agent = ureq::Agent::config_builder().http_status_as_error(false).build().new_agent();
    let mut response = agent.run(request).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_vec().unwrap())
}

fn call_json(daemon: &Daemon, method: &str, path: &str) -> (u16, Value) {
    let (status, body) = call(daemon, method, path, TOKEN);
    (status, serde_json::from_slice(&body).unwrap())
}

fn freeze(daemon: &Daemon) -> (u16, Value) {
    call_json(daemon, "POST", "/api/v1/recordings")
}

fn listed(daemon: &Daemon) -> Vec<Value> {
    call_json(daemon, "GET", "/api/v1/recordings").1["recordings"].as_array().unwrap().clone()
}

fn finished(daemon: &Daemon, url: &Value) -> Value {
    eventually("the recording", || {
        listed(daemon).into_iter().find(|it| it["url"] == *url && it["state"] != "recording")
    })
}

fn download(daemon: &Daemon, url: &Value) -> NamedTempFile {
    let recording = finished(daemon, url);
    let (status, bytes) = call(daemon, "GET", url.as_str().unwrap(), TOKEN);
    assert_eq!((status, json!(bytes.len())), (200, recording["bytes"].clone()));
    temp_file(bytes)
}

/// Checks the recording of a daemon that has seen the reference capture. Returns its report.
pub fn assert_exit_is_recorded(daemon: &Daemon) -> Value {
    let alert = daemon.firing("LbtSourceExited").pop().unwrap();
    let link = text(&alert["annotations"]["recording"]);
    let url = json!(link[link.find("/api/").unwrap()..]);
    let (file, recording) = (download(daemon, &url), finished(daemon, &url));
    let causes = list(&recording["causes"]);
    assert!(causes.contains(&json!("LbtSourceExited 10.29.4.121:12091")), "{recording}");

    let fields = ["-T", "fields", "-e", "icmp.type", "-r"];
    let icmp_types = stdout(Command::new("tshark").args(fields).arg(file.path()));
    assert_eq!(recording["frames"], icmp_types.lines().count());
    assert!(icmp_types.lines().any(|kind| kind == "3"));

    let report = analyze(file.path());
    let live = daemon.report();
    let (found, seen) = (session(&report, EXITED_SOURCE), session(&live, EXITED_SOURCE));
    assert_eq!(found["exit"]["evidence"], "icmp");
    for bound in ["after", "before"] {
        assert_eq!(found["exit"][bound], seen["exit"][bound]);
    }
    let losses = list(&found["receivers"][0]["unrecovered_losses"]);
    assert!(losses.iter().map(|loss| loss["sqn"].clone()).eq(UNRECOVERED), "{losses:?}");
    report
}

#[system_test(Reference, Tool("tshark"))]
fn the_reference_exit_is_recorded_privately() {
    let files = Files::new([]);
    let config = "notify.external_url = 'https://sensor.example/'\nrecorder.enabled = true";
    let daemon = Daemon::start(&mut files.command(&reference_capture(), config)).ready();
    let report = assert_exit_is_recorded(&daemon);
    reference::assert_counts_and_losses(&report);
    reference::assert_latencies(&report);
    let link = daemon.firing("LbtSourceExited")[0]["annotations"]["recording"].clone();
    assert!(link.as_str().unwrap().starts_with("https://sensor.example/api/v1/recordings/"));

    let folder = fs::metadata(files.0.path("state/recordings")).unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);
    assert_eq!(files.recordings().len(), 2 * listed(&daemon).len());
    assert!(files.recordings().iter().all(|&(mode, _)| mode == 0o600));
    let (status, body) = freeze(&daemon);
    assert!(status == 403 && text(&body["error"]).contains("token_file"), "{body}");
}

#[system_test]
fn freezing_takes_a_token_and_keeps_to_the_rate_and_the_quota() {
    // More data than `max_memory_bytes` holds.
    let files = Files::new(data(1500, 100));
    let keys = "max_memory_bytes = 1048576\nmax_disk_bytes = 2200000\nmax_per_hour = 3";
    let daemon = files.with_token(keys);
    assert_eq!(call(&daemon, "POST", "/api/v1/recordings", "wrong").0, 401);
    let urls = [(); 3].map(|()| {
        let (status, recording) = freeze(&daemon);
        assert_eq!(status, 202, "{recording}");
        let bytes = finished(&daemon, &recording["url"])["bytes"].as_u64().unwrap();
        assert!((950_000..1_049_000).contains(&bytes), "{bytes}");
        recording["url"].clone()
    });
    assert_eq!(freeze(&daemon).0, 429);
    assert!(files.recordings().iter().map(|(_, bytes)| bytes).sum::<u64>() <= 2_200_000);
    let kept = listed(&daemon);
    assert!(kept.iter().map(|it| &it["url"]).eq([&urls[2], &urls[1]]));
    let newest = text(&urls[2]);
    assert_eq!(call(&daemon, "GET", newest, "wrong").0, 401);
    for path in [text(&urls[0]), "/api/v1/recordings/..%2F..%2Fin.pcap"] {
        assert_eq!(call_json(&daemon, "GET", path).0, 404, "{path}");
    }

    drop(daemon);
    let daemon = files.with_token(keys);
    assert_eq!(listed(&daemon), kept);
    let report = analyze(download(&daemon, &urls[2]).path());
    assert_eq!(report["sessions"][0]["data"]["originals"], kept[0]["frames"]);
    assert_eq!(report["sessions"][0]["last_packet"], "2023-11-14T22:13:21.499000Z");
}

#[system_test]
fn headers_only_keeps_the_counts_and_no_message() {
    let other = frames::udp((frames::RECEIVER, 1), (frames::SOURCE, 2), &SECRET.repeat(200));
    let mut all: Vec<_> = data(10, 200).collect();
    all.extend([frames::nak(&[3, 4]), frames::unreachable(&other, 200), other]);
    let fragments = all.iter().zip(1..).flat_map(|(frame, id)| forms::fragments(frame, 1500, id));
    let tunnelled = all.iter().zip(0..).map(|(frame, nth)| forms::vxlan(frame, nth));
    for frames in [all.clone(), fragments.collect(), tunnelled.collect()] {
        let files = Files::new(frames);
        for headers_only in [false, true] {
            let daemon = files.with_token(&format!("headers_only = {headers_only}"));
            let file = download(&daemon, &freeze(&daemon).1["url"]);
            let has_secret = fs::read(&file).unwrap().windows(4).any(|it| it == &SECRET[..4]);
            assert_eq!(has_secret, !headers_only);
            let session = &analyze(file.path())["sessions"][0];
            let counts = [&session["data"]["originals"], &session["topics"][0]["messages"]];
            assert_eq!((counts, &session["lost"]), ([&json!(10); 2], &json!(2)));
        }
    }
}

#[system_test]
fn a_failed_write_is_told_and_the_next_succeeds() {
    let files = Files::new(data(10, 1));
    let daemon = files.with_token("");
    fs::remove_dir(files.0.path("state/recordings")).unwrap();
    let failed = finished(&daemon, &freeze(&daemon).1["url"]);
    assert!(failed["state"] == "failed" && failed["error"].is_string(), "{failed}");
    assert_eq!(call_json(&daemon, "GET", text(&failed["url"])).0, 409);
    fs::create_dir(files.0.path("state/recordings")).unwrap();
    assert_eq!(finished(&daemon, &freeze(&daemon).1["url"])["state"], "saved");
}

#[system_test]
fn it_is_off_until_configured_and_refuses_a_shared_folder() {
    let files = Files::new(data(10, 1));
    let (capture, token) = (files.0.path("in.pcap"), files.0.path("token"));
    let daemon =
        Daemon::start(&mut files.command(&capture, &format!("server.token_file = {token:?}")))
            .ready();
    let (status, body) = freeze(&daemon);
    assert!(status == 409 && text(&body["error"]).contains("recorder.enabled"), "{body}");
    assert!(!files.0.path("state/recordings").exists());
    drop(daemon);

    fs::set_permissions(files.0.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let config = format!("[recorder]\nenabled = true\ndirectory = {:?}", files.0.path(""));
    let message = refusal(files.command(&capture, &config).args(["--listen", "127.0.0.1:0"]));
    assert!(message.contains("not private"), "{message}");
}

#[system_test(Root, IP)]
fn plain_xdp_says_that_it_cannot_record() {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("[recorder]\nenabled = true\ndirectory = {:?}", folder.path());
    with_mirror(|_| {
        let daemon = watch_with(MIRROR, "xdp", &config);
        let why = daemon.json("/api/v1/recordings")["unavailable"].as_str().unwrap().to_owned();
        assert!(why.contains("--capture af-xdp") && daemon.log().contains(&why), "{why}");
    });
}

//! Daemons that have read files, against each other and against files.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use std::process::Command;

use serde_json::json;

use super::{
    Captures, alter, assert_losses_everywhere, at_millis, diff, differences, losses_everywhere,
    outcome,
};
use crate::support::reference::session;
use crate::support::*;

fn at_once(mut command: Command) -> Command {
    command.arg("--settle=0s");
    command
}

#[system_test]
fn any_mix_of_files_and_sensors_gives_one_answer() {
    for first in [1000, u32::MAX - 20] {
        let files = losses_everywhere(first);
        let (a, b) = (Daemon::reading(&files.a), Daemon::reading(&files.b));
        for command in [diff(&a.url, &b.url), diff(&files.a, &b.url), diff(&a.url, &files.b)] {
            assert_losses_everywhere(&outcome(at_once(command).args(["--topic", "7"]), 1), first);
        }
        outcome(&mut at_once(diff(&files.b, &b.url)), 0);
    }
}

#[system_test]
fn unrelated_sides_are_refused_unless_their_times_overlap() {
    let run = |source, from: u32| -> Vec<_> {
        (0..500).map(|n| at_millis(from + n, Source(source).original(n))).collect()
    };
    let each_way = |files: &Captures, b: &Daemon| [files.diff(), at_once(diff(&files.a, &b.url))];
    for (a_from, b_from) in [(0, 600), (86_400_000, 0)] {
        let files = Captures::new(&run(1, a_from), &run(2, b_from));
        for mut command in each_way(&files, &Daemon::reading(&files.b)) {
            let message = refusal(&mut command);
            assert!(message.contains("share no session and do not overlap in time"), "{message}");
        }
    }
    for b in [run(2, 200), Vec::new()] {
        let files = Captures::new(&run(1, 0), &b);
        for mut command in each_way(&files, &Daemon::reading(&files.b)) {
            let found = outcome(&mut command, 1);
            assert!(text(&found["conclusion"]).starts_with("It is the network"));
        }
    }
}

#[system_test]
fn several_requests_cover_a_long_session() {
    // B starts after the sequence numbers wrap, so the two sides extend them to different 64-bit
    // values.
    let sqn = |n: u32| n.wrapping_sub(100);
    let mut a: Vec<_> = (0..70_000).map(|n| at_millis(n, Source(1).original(sqn(n)))).collect();
    let mut b = a[200..69_000].to_vec();
    alter(&mut b[32_768].bytes);
    b.remove(32_767);
    a.splice(0..0, (0..10).map(|n| at_millis(0, Source(2).original(n))));
    a.splice(999..999, (0..10).map(|n| at_millis(988, Source(3).original(n))));
    let files = Captures::new(&a, &b);
    let found = outcome(&mut at_once(diff(&files.a, &Daemon::reading(&files.b).url)), 1);
    let long = session(&found, &Source(1).name());
    assert_eq!(differences(long), [vec![], vec![sqn(32_967)], vec![sqn(32_968)]]);
    assert_eq!(long["range"], json!([100, 68_899]));
    for (source, outside_watch) in [(Source(2), true), (Source(3), false)] {
        let session = session(&found, &source.name());
        assert_eq!(session["only_at"], "a");
        assert_eq!(session["outside_watch"], outside_watch);
    }
}

#[system_test]
fn a_checkpoint_skips_what_was_compared() {
    let files = losses_everywhere(1000);
    let (b, path) = (Daemon::reading(&files.b), files.folder.path("checkpoint"));
    let resumed = |mut command: Command| {
        command.arg("--checkpoint").arg(&path);
        at_once(command)
    };
    let again = || resumed(diff(&files.a, &b.url));
    assert_losses_everywhere(&outcome(&mut again(), 1), 1000);
    assert_eq!(outcome(&mut again(), 0)["sessions"][0]["compared"], 0);

    let saved = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, saved.replace(": 1300", ": 990")).unwrap();
    assert_eq!(outcome(&mut again(), 1)["sessions"][0]["unknown"], json!([[990, 999]]));

    assert!(refusal(&mut resumed(diff(&b.url, &files.a))).contains("other sides"));
    assert!(refusal(&mut resumed(files.diff())).contains("two files"));
    let newer = saved.replace("\"version\": 1", "\"version\": 2");
    for (content, cause) in [(newer.as_str(), "version 2"), ("notes", "no checkpoint")] {
        std::fs::write(&path, content).unwrap();
        assert!(refusal(&mut again()).contains(cause));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
    }
}

#[system_test]
fn tls_and_tokens_are_used_and_insisted_on() {
    let files = losses_everywhere(1000);
    let write = |name: &str, content: &str| files.folder.file(name, content);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (chain, key) =
        (write("chain", &made.cert.pem()), write("key", &made.signing_key.serialize_pem()));
    let [(a, token_a), (b, token_b)] = [("a", &files.a), ("b", &files.b)].map(|(name, capture)| {
        let token = write(name, &format!("{name}-0123456789abcdef"));
        let config = format!(
            "[server]\ntoken_file = {token:?}\ntls_certificate_file = {chain:?}\ntls_key_file = {key:?}"
        );
        let config = write(&format!("{name}.toml"), &config);
        (Daemon::start(reading(capture).arg("--config").arg(config)), token)
    });
    let secure = || {
        let mut command = at_once(diff(&a.url, &b.url));
        command.arg("--require-tls").arg("--token-file").arg(&token_a);
        command
    };
    let trusting = || {
        let mut command = secure();
        command.arg("--ca-file").arg(&chain);
        command
    };
    let found = eventually("both files to be read", || {
        let output = trusting().arg("--token-file-b").arg(&token_b).arg("--json").output().unwrap();
        let found: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
        (found["sessions"][0]["losses"]["between"]["resent"] == 2).then_some(found)
    });
    assert_losses_everywhere(&found, 1000);
    let wrong_token = refusal(&mut trusting());
    assert!(wrong_token.contains(&format!("{} wants its token", b.url)), "{wrong_token}");
    assert!(refusal(&mut secure()).contains("certificate"));
    let plain = b.url.replace("https", "http");
    assert!(refusal(diff(&files.a, plain).arg("--require-tls")).contains("plain HTTP"));
}

#[system_test]
fn a_side_that_cannot_be_asked_is_an_error() {
    let files = losses_everywhere(1000);
    let b = Daemon::reading(&files.b);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hangs_up = format!("http://{}", listener.local_addr().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| drop(listener.accept()));
        assert!(refusal(&mut diff(&b.url, &hangs_up)).contains("cannot reach the sensor"));
    });
    assert!(refusal(&mut diff(&files.a, format!("{}/elsewhere", b.url))).contains("no digests"));
    let blocks = format!("/api/v1/digests/blocks?source={}&first=0", Source(1).name());
    for (rest, status) in [("32768&block=1", 200), ("32769&block=1", 400), ("1&block=0", 400)] {
        assert_eq!(b.request(&format!("{blocks}&count={rest}")).0, status, "{rest}");
    }
}

#[system_test]
fn a_busy_side_is_asked_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for status in ["503 Service Unavailable", "401 Unauthorized"] {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
            let rest = "connection: close\r\ncontent-length: 0\r\n\r\n";
            write!(stream, "HTTP/1.1 {status}\r\n{rest}").unwrap();
        }
    });
    assert!(refusal(&mut diff(&losses_everywhere(1000).a, url)).contains("wants its token"));
}

//! Each text input has a size limit. No file aborts the sensor, on either side of its limit.

use std::fs::File;
use std::process::Command;

use crate::support::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Runs the sensor in `folder` with 1 GiB of address space. Returns its complaint, if it has one.
#[track_caller]
fn complaint(folder: &Folder, arguments: &str) -> Option<String> {
    folder.file("empty.pcap", pcap::encode([]));
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -v 1048576 && exec \"$0\" \"$@\"", BINARY]);
    let output = command.args(arguments.split(' ')).current_dir(folder.path("")).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 2)), "{}: {message}", output.status);
    (!output.status.success()).then_some(message)
}

/// Gives each text to the sensor as the file `in`. An empty complaint means that it must be read.
#[track_caller]
fn assert_complaints(arguments: &str, cases: impl IntoIterator<Item = (String, &'static str)>) {
    let folder = Folder::new();
    folder.file("inventory.toml", "inventory.file = 'in'");
    for (text, expected) in cases {
        folder.file("in", &text);
        let found = complaint(&folder, arguments).unwrap_or_default();
        let is_expected = found.contains(expected) && found.is_empty() == expected.is_empty();
        assert!(is_expected, "{text:.80}: expected {expected:?}, found {found:.300}");
    }
}

/// `start`, then as many of the numbered pieces as fit in `bytes`, then `end`.
fn filled(bytes: usize, start: &str, piece: impl Fn(usize) -> String, end: &str) -> String {
    let mut text = start.to_owned();
    for piece in (0..).map(piece) {
        if text.len() + piece.len() + end.len() > bytes {
            break;
        }
        text += &piece;
    }
    text + end
}

fn numbered(count: usize, piece: impl Fn(usize) -> String) -> String {
    (0..count).map(piece).collect()
}

#[system_test]
fn a_file_over_its_limit_is_refused() {
    let folder = Folder::new();
    let webhook = "[[notify.webhooks]]\nurl = 'https://127.0.0.1:1'";
    for (config, arguments, limit, shown) in [
        ("", "check-config in", MIB, "1 MiB"),
        ("inventory.file = 'in'", "", 8 * MIB, "8 MiB"),
        ("server.token_file = 'in'", "", 64 * KIB, "64 KiB"),
        ("server = { tls_certificate_file = 'in', tls_key_file = 'in' }", "", 4 * MIB, "4 MiB"),
        (&format!("{webhook}\nca_file = 'in'"), "", 4 * MIB, "4 MiB"),
        ("[[notify.webhooks]]\nurl_file = 'in'", "", 64 * KIB, "64 KiB"),
        ("", "analyze empty.pcap --um-config in", 16 * MIB, "16 MiB"),
        ("", "simulate --scenario-file in --out out.pcap", MIB, "1 MiB"),
    ] {
        folder.file("config.toml", config);
        let arguments = if config.is_empty() { arguments } else { "check-config config.toml" };
        let is_refused = || {
            let found = complaint(&folder, arguments).unwrap_or_default();
            found.contains(&format!("over the limit of {shown}"))
        };
        folder.file("in", "#".repeat(limit));
        assert!(!is_refused(), "{arguments} {config}");
        for bytes in [limit as u64 + 1, 20 << 20, 1 << 30] {
            File::options().write(true).open(folder.path("in")).unwrap().set_len(bytes).unwrap();
            assert!(is_refused(), "{arguments} {config}: {bytes} bytes");
        }
    }
}

#[system_test]
fn dense_toml_fits_in_memory() {
    assert_complaints(
        "check-config in",
        [
            (filled(MIB, "a=[", |_| "1,".into(), "]"), "unknown field"),
            (filled(MIB, "a=[", |_| "{a=1},".into(), "]"), "unknown field"),
            (filled(MIB, "", |n| format!("{n}{}=1\n", ".a".repeat(50)), ""), "200000 tables"),
        ],
    );
    let entry = |n: usize| {
        let address = std::net::Ipv4Addr::from(0x0a00_0000 + n as u32);
        format!(
            "[[entries]]\nname = \"publisher-{n}\"\naddress = \"{address}:14390\"\n\
             group = \"239.1.1.1:14400\"\nlabels = {{ desk = \"equities\", team = \"feeds\" }}\n\n"
        )
    };
    let (tables, values) = ("{a=1},".repeat(199_000), "1,".repeat(400_000));
    assert_complaints(
        "check-config inventory.toml",
        [
            (numbered(40_000, entry), ""),
            (
                filled(8 * MIB, &format!("a=[{tables}{values}'"), |_| "x".repeat(99), "']"),
                "unknown",
            ),
            (filled(8 * MIB, "a=[", |_| "{a=1},".into(), "]"), "200000 tables"),
            ("\n".repeat(8 * MIB), "2000000 keys, values and separators"),
        ],
    );
}

const WITH_UM_CONFIG: &str = "analyze empty.pcap --um-config in";

fn um_xml(entities: &str, topics: &str) -> String {
    format!(
        "<!DOCTYPE um-configuration [{entities}]><um-configuration><application name='a'><contexts>\
         <context><sources>{topics}</sources></context></contexts></application></um-configuration>"
    )
}

#[system_test]
fn entities_count_as_what_they_expand_to() {
    const EXPANDED: &str = "over the limit of 16 MiB once its entities are expanded";
    let entity =
        |name: &str, value: &str, copies| format!("<!ENTITY {name} '{}'>", value.repeat(copies));
    let large = entity("e", "x", 100_000);
    let nested = large.clone() + &entity("f", "&e;", 10) + &entity("g", "&f;", 10);
    let disguised = format!("<!-- <!ENTITY e 'x'> <!ENTITY c \" -->{large}<!-- \" -->");
    assert_complaints(
        WITH_UM_CONFIG,
        [
            (um_xml(&large, &"&e;".repeat(160)), ""),
            (um_xml(&large, &"&e;".repeat(170)), EXPANDED),
            (um_xml(&large, &"&e;".repeat(110_000)), EXPANDED),
            (um_xml(&large, &format!("<topic topicname='{}'/>", "&e;".repeat(110_000))), EXPANDED),
            (um_xml(&nested, "&g;&g;"), EXPANDED),
            (um_xml(&disguised, &"&e;".repeat(170)), EXPANDED),
            (um_xml(&entity("e", "<a/>", 1000), &"&e;".repeat(1000)), "1000000 tags"),
            (um_xml(&entity("e", "&e;", 1), "&e;"), "mend the XML"),
            (um_xml(&numbered(1001, |n| entity(&format!("e{n}"), "x", 1)), ""), "1000 entities"),
        ],
    );
}

#[system_test]
fn a_dense_um_config_fits_in_memory() {
    let option = "receiver transport_lbtrm_nak_backoff_interval 200\n";
    let topics = |count, topic: fn(usize) -> String| um_xml("", &numbered(count, topic));
    assert_complaints(
        WITH_UM_CONFIG,
        [
            (filled(16 * MIB, option, |_| "a ".repeat(99), ""), ""),
            (topics(499_000, |n| format!("<topic topicname='t.{n}'/>")), ""),
            (topics(999_000, |_| "<a/> ".into()), ""),
            (topics(1_000_000, |_| "<a/>".into()), "1000000 tags"),
            (topics(33, |n| format!("<a xmlns:p{n}='b'/>")), "32 namespace prefixes"),
            (topics(10_001, |n| format!("<topic pattern='{n}'/>")), "patterns are over the limit"),
            (topics(1, |_| format!("<topic pattern='{}'/>", ".".repeat(MIB))), "512 KiB together"),
            (topics(1, |_| format!("<topic pattern='{}'/>", ".".repeat(512 * KIB))), ""),
        ],
    );
}

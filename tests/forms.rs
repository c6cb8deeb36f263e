//! One capture in every encapsulation and file form gives one report.

mod clocks;
mod files;
mod pcapng;

use std::sync::LazyLock;

use serde_json::Value;

use crate::support::forms::ENCAPSULATIONS;
use crate::support::pcapng::{CLOCKS, Writer};
use crate::support::sample::{FRAME_NUMBERS, assert_same, report, total};
use crate::support::*;

/// Loss, NCFs, and an exit that ICMP errors show.
const SCENARIO: &str = r#"
duration = "8s"
[[sources]]
count = 2
rate = 300
send_for = "3s"
linger = "300ms"
[[receivers]]
count = 2
loss = [{ rate = 0.1 }]
"#;

/// A capture as plain Ethernet pcap, and the report that every other form of it must match.
struct Clean {
    frames: Vec<Frame>,
    report: Value,
}

impl Clean {
    fn new(frames: Vec<Frame>) -> Clean {
        let report = report(&frames);
        for figure in ["/recovered", "/unrecovered", "/ncfs/packets"] {
            assert!(total(&report, figure) > 0, "the capture has no {figure}");
        }
        Clean { frames, report }
    }

    #[track_caller]
    fn assert_same(&self, report: &Value, form: &str) {
        assert_same(report, &self.report, FRAME_NUMBERS, form);
    }
}

static SIMULATED: LazyLock<Clean> =
    LazyLock::new(|| Clean::new(Simulated::new(SCENARIO).frames_in_micros()));
static REFERENCE: LazyLock<Clean> = LazyLock::new(|| Clean::new(pcap::read(reference_capture())));

type Check = (&'static str, &'static [Need], fn(&Clean));

const CHECKS: &[Check] = &[
    ("encapsulations", &[], encapsulations),
    ("byte_orders_and_resolutions", &[], files::byte_orders_and_resolutions),
    ("link_types", &[], files::link_types),
    ("gzip", &[Need::Tool("gzip")], |clean| files::compressed(clean, "gzip")),
    ("zstd", &[Need::Tool("zstd")], |clean| files::compressed(clean, "zstd")),
    ("snap_lengths", &[], files::snap_lengths),
    ("rotated_files", &[], files::rotated),
    ("pcapng_interfaces", &[], pcapng::interfaces),
    ("pcapng_sections", &[], pcapng::sections),
    ("pcapng_drop_counts", &[], pcapng::drop_counts),
    ("a_step_back", &[], clocks::a_step_back),
    ("a_wrong_timestamp", &[], clocks::a_wrong_timestamp),
];

// Each check runs on the simulated capture and on the reference capture.
inventory::submit!(Tests(|| {
    let both = |&(name, needs, check): &Check| {
        let with_reference = [needs, &[Need::Reference]].concat();
        [
            Test::new("forms::simulated", name, needs, move || check(&SIMULATED)),
            Test::new("forms::reference", name, &with_reference, move || check(&REFERENCE)),
        ]
    };
    CHECKS.iter().flat_map(both).collect()
}));

fn encapsulations(clean: &Clean) {
    // The VLAN id is the only field of a report that may depend on the encapsulation.
    let ignored = ["vlan"];
    for (name, form) in ENCAPSULATIONS {
        assert_same(&report(&forms::rewrite(&clean.frames, form)), &clean.report, &ignored, name);
    }
}

#[system_test]
fn a_datagram_counts_once_in_any_order_of_fragments() {
    let jumbo = SCENARIO.replace("rate = 300", "rate = 50\nmessage_bytes = 8000\nmtu = 9000");
    let clean = Clean::new(Simulated::new(&jumbo).frames_in_micros());
    let is_original = |payload: &&[u8]| payload[0] == 0 && payload[16] & 0x20 == 0;
    let payloads = clean.frames.iter().filter_map(|frame| forms::udp_payload(&frame.bytes));
    let lengths: Vec<_> = payloads.filter(is_original).map(<[u8]>::len).collect();
    assert!(lengths.iter().all(|&len| len > 8000));
    assert_eq!(total(&clean.report, "/data/originals"), lengths.len() as u64);

    let mut random = fastrand::Rng::with_seed(1);
    let shuffled = forms::fragmented(&clean.frames, 1500, |pieces| random.shuffle(pieces));
    for (order, frames) in [
        ("in order", forms::fragmented(&clean.frames, 1500, |_| {})),
        ("reversed", forms::fragmented(&clean.frames, 1500, |pieces| pieces.reverse())),
        ("shuffled, in VXLAN", forms::rewrite(&shuffled, forms::vxlan)),
        ("shuffled", shuffled),
    ] {
        let report = report(&frames);
        assert_eq!(report["capture"]["frames"], frames.len(), "{order}");
        assert_eq!(report["capture"]["warnings"], clean.report["capture"]["warnings"], "{order}");
        let ignored = [FRAME_NUMBERS, &["fragmented"]].concat();
        assert_same(&report["sessions"], &clean.report["sessions"], &ignored, order);
        let metrics = sample::daemon(&frames, "").metrics();
        let bytes = metric(&metrics, "lbt_bytes_total", &["type=\"data\"", "source="]);
        assert_eq!(bytes, lengths.iter().sum::<usize>() as f64, "{order}");
    }
}

/// Checks the tests' own frame builders: tshark must find the same datagrams in each form.
#[system_test(Tool("tshark"))]
fn tshark_reads_every_form() {
    let frames: Vec<_> = SIMULATED.frames.iter().step_by(20).cloned().collect();
    let frames: Vec<_> =
        frames.into_iter().filter(|frame| forms::udp_payload(&frame.bytes).is_some()).collect();
    let mut file = Writer::default();
    file.section(false);
    let mut written = 0;
    let encapsulated = ENCAPSULATIONS.iter().map(|&(_, form)| (pcap::ETHERNET, form));
    let linked = files::LINKS.iter().map(|&(_, link, form)| (link, form));
    for (interface, (link, form)) in (0..).zip(encapsulated.chain(linked)) {
        let clock = CLOCKS[interface as usize % CLOCKS.len()];
        file.interface(link, clock);
        forms::rewrite(&frames, form).iter().for_each(|frame| file.packet(interface, frame, 0));
        written += frames.len();
    }
    let file = temp_file(file.bytes);
    let mut tshark = std::process::Command::new("tshark");
    tshark.args("-T fields -E occurrence=l -e frame.time_epoch -e udp.payload -r".split(' '));
    let decoded = stdout(tshark.arg(file.path()));
    assert_eq!(decoded.lines().count(), written);
    for (line, Frame { time, bytes }) in decoded.lines().zip(frames.iter().cycle()) {
        let payload = forms::udp_payload(bytes).unwrap();
        let hex: String = payload.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(line, format!("{}.{:09}\t{hex}", time.as_secs(), time.subsec_nanos()));
    }
}

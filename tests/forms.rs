//! One capture in every encapsulation and file form gives one report.

mod clocks;
mod erf;
mod files;
mod headers;
mod pcapng;
mod stamps;

use std::sync::LazyLock;

use serde_json::Value;

use crate::support::forms::ENCAPSULATIONS;
use crate::support::headers::{BARE_LABEL, CONTROL_WORD_LABEL};
use crate::support::pcapng::{CLOCKS, Writer};
use crate::support::sample::{FRAME_NUMBERS, assert_same, report, total};
use crate::support::stamps::{STAMPINGS, Stamping};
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
    ("misleading_pseudowires", &[], headers::pseudowires_with_misleading_addresses),
    ("erf", &[], erf::containers),
    ("erf_on_a_pipe", &[Need::Tool("gzip")], erf::compressed_on_a_pipe),
    ("stamps_on_four_threads", &[], stamps::on_four_threads),
    ("stamps_from_any_first_frame", &[], stamps::free_running_from_any_first_frame),
    ("stamps_far_from_the_host", &[], stamps::trailers_far_from_the_hosts_clock),
    ("stamps_with_a_bad_fcs", &[], stamps::a_bad_fcs),
    ("stamps_with_a_step", &[], stamps::a_step),
    ("stamps_missing_from_naks", &[], stamps::naks_without_stamps),
    ("stamps_missing_from_a_few", &[], stamps::a_few_frames_without_stamps),
    ("stamps_of_the_wrong_kind", &[], stamps::the_wrong_kind),
    ("stamps_in_other_trailers", &[], stamps::other_trailers),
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

inventory::submit!(Tests(|| {
    let both = |stamping: &'static Stamping| {
        let (name, check) = (stamping.name, stamps::behind_a_congested_switch);
        [
            Test::new("forms::simulated::stamps", name, &[], move || check(&SIMULATED, stamping)),
            Test::new("forms::reference::stamps", name, &[Need::Reference], move || {
                check(&REFERENCE, stamping)
            }),
        ]
    };
    STAMPINGS.iter().flat_map(both).collect()
}));

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn encapsulations(clean: &Clean) {
    // No other field of a report may depend on the encapsulation.
    let ignored = ["vlan", "timestamps.unused"];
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
    // tshark 4.0 cannot read the header of Arista's newer hardware, though tcpdump can.
    let known = ENCAPSULATIONS.iter().filter(|(name, _)| *name != "arista_of_other_hardware");
    let encapsulated = known.map(|&(_, form)| (pcap::ETHERNET, form));
    let linked = files::LINKS.iter().map(|&(_, link, form)| (link, form));
    for (interface, (link, form)) in (0..).zip(encapsulated.chain(linked)) {
        let clock = CLOCKS[interface as usize % CLOCKS.len()];
        file.interface(link, clock);
        forms::rewrite(&frames, form).iter().for_each(|frame| file.packet(interface, frame, 0));
        written += frames.len();
    }
    let file = temp_file(file.bytes);
    let mut tshark = std::process::Command::new("tshark");
    for rule in [
        "ethertype==0x8905,ttag",
        "ethertype==0x8988,ttag",
        "udp.port==8472,vxlan",
        &format!("mpls.label=={CONTROL_WORD_LABEL},pwethcw"),
        &format!("mpls.label=={BARE_LABEL},pwethnocw"),
    ] {
        tshark.args(["-d", rule]);
    }
    tshark.args("-T fields -E occurrence=l -e frame.time_epoch -e udp.payload -r".split(' '));
    let decoded = stdout(tshark.arg(file.path()));
    assert_eq!(decoded.lines().count(), written);
    for (line, Frame { time, bytes }) in decoded.lines().zip(frames.iter().cycle()) {
        let hex = hex(forms::udp_payload(bytes).unwrap());
        assert_eq!(line, format!("{}.{:09}\t{hex}", time.as_secs(), time.subsec_nanos()));
    }
}

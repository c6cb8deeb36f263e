use std::io::Write;
use std::os::fd::AsRawFd;

use sensor_core::observation::{Note, Observation};

use super::*;

const SECOND: u64 = 1_000_000_000;

#[derive(Default)]
struct Seen {
    times: Vec<u64>,
    warnings: Vec<String>,
    dropped: Vec<u64>,
    wall_offsets: Vec<i64>,
}

impl Sink for Seen {
    fn observe(&mut self, observation: &Observation<'_>) {
        self.times.push(observation.at.0);
    }
    fn other_frames(&mut self, at: Time, _count: u64) {
        self.times.push(at.0);
    }
    fn note(&mut self, _at: Time, note: Note) {
        match note {
            Note::Warning(warning) => self.warnings.push(warning.message),
            Note::Dropped { frames, .. } => self.dropped.push(frames),
            Note::WallClock(offset) => self.wall_offsets.push(offset.0),
            Note::NotUnderstood(..) => {}
            other => panic!("{other:?}"),
        }
    }
    fn advance(&mut self, _now: Time) {}
}

fn read(captures: &[&[u8]]) -> Result<Seen> {
    let folder = tempfile::tempdir()?;
    let paths: Vec<_> = (0..captures.len()).map(|n| folder.path().join(n.to_string())).collect();
    paths.iter().zip(captures).try_for_each(|(path, bytes)| std::fs::write(path, bytes))?;
    let (mut files, mut seen) = (Files::open(&paths)?, Seen::default());
    while files.feed(&mut seen, 2)? {}
    Ok(seen)
}

/// Big-endian, like everything here: the tests of the binary cover the usual order.
fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|read_u32| read_u32.to_be_bytes()).collect()
}

fn packet(second: u32, len: u32) -> Vec<u8> {
    [words(&[second, 0, len, len]), vec![0; len as usize]].concat()
}

fn pcap(seconds: &[u32]) -> Vec<u8> {
    let header = words(&[0xa1b2_c3d4, 0x0002_0004, 0, 0, 65535, 1]);
    header.into_iter().chain(seconds.iter().flat_map(|&second| packet(second, 60))).collect()
}

fn block(kind: u32, body: &[u32]) -> Vec<u8> {
    let len = 12 + 4 * body.len() as u32;
    words(&[&[kind, len], body, &[len]].concat())
}

/// One Ethernet interface with these options, and one packet.
fn section(options: &[u32], ticks: u32) -> Vec<u8> {
    let header = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 0x0001_0000, u32::MAX, u32::MAX]);
    let interface = block(1, &[&[0x0001_0000, 65535], options].concat());
    [header, interface, block(0x777, &[0]), block(6, &[0, 0, ticks, 4, 4, 0])].concat()
}

/// In 2^-10 s with 100 s added, then in the default microseconds.
fn two_sections() -> Vec<u8> {
    let clock = [0x0009_0001, 0x8a00_0000, 0x000e_0008, 0, 100, 0];
    [section(&clock, 1536), section(&[], 200_000_001)].concat()
}

/// After a first packet at 9 s, these: each an interface and a time in milliseconds.
fn two_interfaces(packets: &[(u32, u32)]) -> Vec<u8> {
    let mut file = [section(&[], 9_000_000), block(1, &[0x0001_0000, 65535])].concat();
    for &(interface, millis) in packets {
        file.extend(block(6, &[interface, 0, millis * 1000, 4, 4, 0]));
    }
    file
}

/// An Ethernet record with one extension.
fn erf(second: u32) -> Vec<u8> {
    let time = (u64::from(second) << 32).to_le_bytes();
    [&time[..], &words(&[0x8204_0058, 62]), &[0; 72]].concat()
}

#[test]
fn text_and_noise_are_not_erf() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let noise = Vec::from_iter((0..random.usize(..300)).map(|_| random.u8(..)));
        assert_eq!(erf::begins(&noise, true), Some(false));
    }
    let mut noise = vec![0; 1 << 20];
    random.fill(&mut noise);
    assert!((0..500_000).all(|at| erf::begins(&noise[at..], true) == Some(false)));
    // Each of these repeats at the length that its "records" give, so all have the same time.
    for text in ["\n", "\r\n", "\t", "12345678\n   abcd", "\0"] {
        assert_eq!(erf::begins(text.repeat(100_000).as_bytes(), true), Some(false), "{text:?}");
    }
}

#[test]
fn the_search_for_erf_ends_in_endless_padding() {
    let padding = words(&[0, 0, 0x3000_0010, 0]);
    assert_eq!(erf::begins(&padding.repeat(1000), false), None);
    assert_eq!(erf::begins(&padding.repeat(1 << 18), false), Some(false));
    let padded = [padding.repeat(1 << 16), [1, 2, 3].map(erf).concat()].concat();
    assert_eq!(read(&[&padded]).unwrap().times, [SECOND, 2 * SECOND, 3 * SECOND]);
}

#[test]
fn erf_that_is_cut_anywhere_after_two_records_keeps_the_whole_ones() {
    let (whole, record) = ([1, 2, 3, 4, 5].map(erf).concat(), erf(0).len());
    for kept in 2 * record..=whole.len() {
        let seen = read(&[&whole[..kept]]).unwrap();
        assert_eq!(seen.times.len(), kept / record);
        assert_eq!(seen.warnings.len(), usize::from(kept % record != 0));
    }
}

#[test]
fn no_header_of_any_link_type_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    for link in [0, 108, 113, 197, 258, 276].repeat(50) {
        let mut file = words(&[0xa1b2_c3d4, 0x0002_0004, 0, 0, 65535, link]);
        for _ in 0..100 {
            let len = random.u32(16..60);
            file.extend(words(&[1, 0, len, len]));
            file.extend((0..len).map(|_| [0, 0, 0, 0, 0, 1, 2, 12, 0x82][random.usize(..9)]));
        }
        read(&[&file]).unwrap();
    }
}

#[test]
fn files_merge_by_time() {
    let seen = read(&[&pcap(&[2, 3, 4, 9]), &pcap(&[]), &pcap(&[1, 4, 5, 6, 7])]).unwrap();
    assert_eq!(seen.times, [1, 2, 3, 4, 4, 5, 6, 7, 9].map(|second| second * SECOND));
    assert!(seen.warnings.is_empty());
}

#[test]
fn each_section_has_its_own_clock() {
    let seen = read(&[&two_sections()]).unwrap();
    assert_eq!(seen.times, [101 * SECOND + SECOND / 2, 200 * SECOND + 1000]);
}

#[test]
fn a_frame_may_be_larger_than_the_buffer() {
    let seen = read(&[&[pcap(&[1]), packet(2, 300_000), packet(3, 60)].concat()]).unwrap();
    assert_eq!(seen.times, [SECOND, 2 * SECOND, 3 * SECOND]);
}

#[test]
fn a_cut_anywhere_keeps_the_whole_frames_before_it() {
    let (whole, header, record) = (pcap(&[1, 2, 3]), pcap(&[]).len(), packet(0, 60).len());
    for kept in 0..=3 * record {
        let seen = read(&[&whole[..header + kept]]).unwrap();
        assert_eq!(seen.times.len(), kept / record);
        assert_eq!(seen.warnings.len(), usize::from(kept % record != 0));
    }
}

#[test]
fn damage_ends_only_the_damaged_file() {
    let huge_packet = [pcap(&[1]), words(&[2, 0, u32::MAX, 60])].concat();
    let zeros = [pcap(&[1]), vec![0; 4096]].concat();
    let huge_block = [section(&[], 1_000_000), words(&[6, 0xffff_fff0, 0])].concat();
    for damaged in [huge_packet, zeros, huge_block] {
        let seen = read(&[&damaged, &pcap(&[5])]).unwrap();
        assert_eq!(seen.times, [SECOND, 5 * SECOND]);
        assert!(matches!(&seen.warnings[..], [only] if only.contains("is damaged")));
    }
}

#[test]
fn no_corruption_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let plain = pcap(&[1, 2, 9, 3, 4]);
    let compressed = zstd::encode_all(&plain[..], 1).unwrap();
    let interfaces = two_interfaces(&[(0, 5), (1, 4), (1, 9000)]);
    let samples =
        [plain, compressed, two_sections(), interfaces, [1, 2, 9, 3, 4, 5].map(erf).concat()];
    for _ in 0..2000 {
        let mut bytes = random.choice(&samples).unwrap().clone();
        for _ in 0..3 {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        if let Err(error) = read(&[&bytes]) {
            assert_eq!(format!("{error:#}").lines().count(), 1);
        }
    }
}

#[test]
fn frames_on_a_pipe_do_not_wait_for_later_ones() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let bytes = pcap(&[1, 2, 3]);
    let (early, late) = bytes.split_at(bytes.len() - 10);
    writer.write_all(early).unwrap();
    let mut files = Files::open(&[format!("/dev/fd/{}", reader.as_raw_fd()).into()]).unwrap();
    let mut seen = Seen::default();
    assert!(files.feed(&mut seen, 100).unwrap());
    assert_eq!(seen.times, [SECOND, 2 * SECOND]);

    writer.write_all(late).unwrap();
    drop(writer);
    assert_eq!(files.next_time().unwrap(), Some(Time(3 * SECOND)));
    while files.feed(&mut seen, 100).unwrap() {}
    assert_eq!(seen.times.len(), 3);
    assert_eq!(files.progress().read, bytes.len() as u64);
}

#[test]
fn interfaces_are_put_in_order_but_not_across_a_step_of_the_clock() {
    let before = [(0, 9000), (0, 9600), (1, 9100), (1, 9700)];
    let after = [(0, 2000), (0, 2300), (1, 2100), (1, 2200), (0, 2400)];
    let seen = read(&[&two_interfaces(&[&before[..], &after].concat())]).unwrap();
    let millis = [9000, 9000, 9100, 9600, 9700, 9700, 9800, 9900, 10_000, 10_100];
    assert_eq!(seen.times, millis.map(|millis| millis * 1_000_000));
    assert_eq!(seen.wall_offsets, [-7_700_000_000]);
}

#[test]
fn a_wrong_timestamp_does_not_move_the_clock() {
    const FAR: u32 = 1_000_000;
    for (stamps, expected) in [
        ([50, 51, FAR, 52, 53], [50, 51, 51, 52, 53]),
        ([50, 51, 0, 52, 53], [50, 51, 51, 52, 53]),
        ([50, FAR, FAR, 52, 53], [50, 50, 50, 52, 53]),
        ([FAR, 51, 52, 53, 54], [51, 51, 52, 53, 54]),
        ([0, FAR, FAR, FAR, FAR], [FAR; 5]),
        ([50, 51, 52, 53, FAR], [50, 51, 52, 53, 53]),
        ([50, 51, 52, 53, 0], [50, 51, 52, 53, 53]),
    ] {
        let seen = read(&[&pcap(&stamps)]).unwrap();
        assert_eq!(seen.times, expected.map(|second| u64::from(second) * SECOND));
        assert_eq!((seen.warnings.len(), seen.wall_offsets.len()), (1, 0), "{stamps:?}");
    }
}

#[test]
fn a_gap_is_no_wrong_timestamp() {
    let stamps = [50, 5000, 1_000_000, 1_000_001, 1_003_000];
    let seen = read(&[&pcap(&stamps)]).unwrap();
    assert_eq!(seen.times, stamps.map(|second| u64::from(second) * SECOND));
    assert!(seen.warnings.is_empty());
}

#[test]
fn a_step_back_holds_for_the_files_after_it() {
    let first = pcap(&[100, 101, 110, 111, 112, 113, 114, 105, 106, 107, 108, 109, 120]);
    let seen = read(&[&pcap(&[121, 122]), &first]).unwrap();
    let expected = [114, 114, 115, 116, 117, 118, 129, 130, 131];
    assert_eq!(seen.times[6..], expected.map(|second| second * SECOND));
    assert_eq!(seen.wall_offsets, [-9 * SECOND as i64]);
}

#[test]
fn a_drop_counts_once_however_often_it_is_told() {
    let packet_after_drops = block(6, &[0, 0, 2, 4, 4, 0, 0x0004_0008, 0, 3]);
    let totals = |card, system| block(5, &[0, 0, 3, 0x0005_0008, 0, card, 0x0007_0008, 0, system]);
    let file = [section(&[], 1), packet_after_drops, totals(1, 2), totals(4, 6)].concat();
    assert_eq!(read(&[&file]).unwrap().dropped, [3, 7]);
}

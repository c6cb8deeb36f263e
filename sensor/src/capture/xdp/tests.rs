//! Several readers on a veth, in a network namespace that has no way out. These tests need root and
//! `ip`, and are skipped without root.

#[path = "../../../../sensor-ebpf/tests/frames/mod.rs"]
#[allow(dead_code, reason = "these tests use only some of the frames")]
mod frames;

use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, CpuSet, sched_getcpu, sched_setaffinity, unshare};
use nix::sys::socket::{MsgFlags, recv, send};
use nix::unistd::Pid;
use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::time::Time;
use sensor_ebpf::{Kind, SessionKey};

use super::plan::default_shards;
use super::{LiveCapture, PacketReader};
use crate::capture::card::receive_queues;
use crate::capture::ethtool::{Ethtool, StatisticsBuffer};
use crate::capture::netlink::Netlink;
use crate::capture::packet_socket;
use crate::config::Config;

const SHARDS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The kind, the source's address, the sequence number and the body's length.
type Packet = (Kind, u32, u32, usize);

#[derive(Default)]
struct Stream {
    packets: Vec<Packet>,
    times: Vec<Time>,
    other_frames: u64,
    dropped: Option<u64>,
    missed: Vec<(SessionKey, u64)>,
    links: Vec<bool>,
    now: Time,
}

impl Sink for Stream {
    fn observe(&mut self, it: &Observation<'_>) {
        let record = it.record;
        self.packets.push((record.kind(), record.session.address, record.sqn, it.body.len()));
        self.times.push(it.at);
    }

    fn other_frames(&mut self, _: Time, count: u64) {
        self.other_frames += count;
    }

    fn note(&mut self, _: Time, note: Note) {
        match note {
            Note::Dropped { frames, .. } => *self.dropped.get_or_insert(0) += frames,
            Note::Missed { session, traffic } => self.missed.push((session, traffic.packets[0])),
            Note::Link { up, .. } => self.links.push(up),
            _ => {}
        }
    }

    fn advance(&mut self, now: Time) {
        self.now = now;
    }
}

struct Switch(OwnedFd);

impl Switch {
    fn send(&self, frame: &[u8]) {
        // The veth's own short queue may be full.
        while let Err(errno) = send(self.0.as_raw_fd(), frame, MsgFlags::empty()) {
            assert_eq!(errno, Errno::ENOBUFS);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

fn with_veth(test: impl FnOnce(&Switch) + Send) {
    if !nix::unistd::geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    let inside = || {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        // With IPv6 on, the kernel sends frames of its own. The write fails if it has no IPv6.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        ip("link add mirror up type veth peer name switch");
        ip("link set switch up");
        let socket = packet_socket::open().unwrap();
        packet_socket::bind(&socket, if_nametoindex("switch").unwrap(), 0).unwrap();
        test(&Switch(socket));
    };
    let outcome = std::thread::scope(|scope| scope.spawn(inside).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Runs `test` on one CPU, so that all frames go to that CPU's rings.
fn with_readers(config: &Config, test: impl FnOnce(&Switch, Vec<PacketReader>) + Send) {
    with_veth(|switch| {
        let capture = LiveCapture::open(&["mirror".to_owned()], config, Some(SHARDS)).unwrap();
        let (readers, mut cpu) = (capture.start().unwrap(), CpuSet::new());
        cpu.set(sched_getcpu().unwrap()).unwrap();
        sched_setaffinity(Pid::from_raw(0), &cpu).unwrap();
        test(switch, readers);
        // The last reader has detached the program, or this would be refused.
        LiveCapture::open(&["mirror".to_owned()], config, None).unwrap();
    });
}

/// Polls each reader on its own thread while `work` runs, and then drains it.
fn read(readers: &mut [PacketReader], work: impl FnOnce()) -> Vec<Stream> {
    let (is_done, start) = (&AtomicBool::new(false), Instant::now());
    let read_one = |reader: &mut PacketReader| {
        let mut stream = Stream::default();
        while !is_done.load(Ordering::Relaxed) && start.elapsed() < TIMEOUT {
            reader.wait(TIMEOUT);
            reader.poll(Time::NEVER, &mut stream).unwrap();
        }
        reader.drain(&mut stream).unwrap();
        assert!(stream.times.iter().all(|&at| at <= reader.known_until()));
        stream
    };
    let wakers: Vec<_> = readers.iter().map(PacketReader::waker).collect();
    std::thread::scope(|scope| {
        let threads: Vec<_> = readers.iter_mut().map(|it| scope.spawn(|| read_one(it))).collect();
        work();
        is_done.store(true, Ordering::Relaxed);
        wakers.iter().for_each(|waker| waker.wake());
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A session that `shard` owns.
fn session(shard: usize) -> SessionKey {
    let key = |address| SessionKey::new(address, frames::SOURCE_PORT, frames::SESSION_ID);
    (0x0a01_0001..).map(key).find(|it| it.shard(SHARDS as u32) as usize == shard).unwrap()
}

fn original(shard: usize, sqn: u32) -> Vec<u8> {
    frames::changed(&frames::original(sqn, &[0; 30]), 26, &session(shard).address.to_be_bytes())
}

fn nak(shard: usize, entries: u32) -> Vec<u8> {
    let nak = frames::nak(&Vec::from_iter(0..entries));
    frames::changed(&nak, 30, &session(shard).address.to_be_bytes())
}

fn fragments(frame: &[u8], id: u16) -> Vec<Vec<u8>> {
    let (headers, payload) = frame.split_at(34);
    let fragment = |(piece, nth): (&[u8], u16)| {
        let more = u16::from(usize::from(nth + 1) * 800 < payload.len()) << 13;
        let fields = [20 + piece.len() as u16, id, more | (nth * 100)].map(u16::to_be_bytes);
        frames::changed(&[headers, piece].concat(), 16, fields.as_flattened())
    };
    payload.chunks(800).zip(0..).map(fragment).collect()
}

#[test]
fn each_reader_gets_its_shards_packets_in_order() {
    // With a group filter, a NAK counts only at the reader that has seen its session's multicast.
    let mut config: Config = toml::from_str("capture.exclude_groups = ['239.9.9.9']").unwrap();
    // A loaded machine may stop a virtual CPU between a packet's timestamp and its publication.
    config.capture.merge_delay = Duration::from_millis(50);
    with_readers(&config, |switch, mut readers| {
        let (mut expected, mut sent) = (vec![Vec::<Packet>::new(); SHARDS], 0);
        let mut send = |frame: &[u8]| {
            switch.send(frame);
            sent += 1;
        };
        let streams = read(&mut readers, || {
            for (sqn, shard) in (0..700).flat_map(|sqn| (0..SHARDS).map(move |it| (sqn, it))) {
                let address = session(shard).address;
                send(&original(shard, sqn));
                expected[shard].push((Kind::Original, address, sqn, 12));
                if sqn % 50 != 7 {
                    continue;
                }
                send(&nak(shard, 40));
                fragments(&nak(shard, 500), sqn as u16).iter().for_each(|piece| send(piece));
                expected[shard].extend([160, 2000].map(|len| (Kind::Nak, address, 0, len)));

                let advertisement = frames::advertisement([224, 9, 10, 11], "topic");
                let at = advertisement.len() - 16;
                send(&frames::changed(&advertisement, at, &address.to_be_bytes()));
                for to in [0].into_iter().chain((shard > 0).then_some(shard)) {
                    let len = advertisement.len() - frames::PAYLOAD_AT;
                    expected[to].push((
                        Kind::Resolution,
                        0,
                        u32::from_be_bytes(frames::SOURCE),
                        len,
                    ));
                }
                send(&frames::changed(&advertisement, 12, &[0x88, 0xcc]));
                std::thread::sleep(Duration::from_millis(3));
            }
        });
        for (stream, expected) in streams.iter().zip(&expected) {
            assert_eq!(&stream.packets, expected);
            assert!(stream.times.is_sorted());
            assert_eq!((stream.links.last(), stream.dropped), (Some(&true), None));
        }
        let copies = 14 * (SHARDS as u64 - 1);
        let frames = streams.iter().map(|it| it.packets.len() as u64 + it.other_frames);
        assert_eq!(frames.sum::<u64>() - copies, sent);
    });
}

#[test]
fn a_shard_that_overflows_takes_no_packet_from_another() {
    let mut config = Config::default();
    config.capture.ring_bytes = 64 << 10;
    // Three shared chunks and the ring's own, of 511 packets each.
    let (sent, kept) = (2_500, 4 * 511);
    // Only shard 0's rings can hold the packets of other shards.
    for (full, notes) in [(2, [None, None, Some(456)]), (0, [Some(456), Some(0), Some(0)])] {
        with_readers(&config, |switch, mut readers| {
            readers[full].track(session(full));
            // The kernel passes on a malformed packet once its session is in the map.
            let (mut probe, start) = (Stream::default(), Instant::now());
            while probe.packets.is_empty() {
                assert!(start.elapsed() < TIMEOUT);
                switch.send(&nak(full, 0));
                std::thread::sleep(Duration::from_millis(100));
                readers.iter_mut().for_each(|reader| reader.poll(Time::NEVER, &mut probe).unwrap());
            }
            let mut probes = probe.packets.len() as u32;
            (0..sent - probes).for_each(|sqn| switch.send(&original(full, sqn)));
            (0..1_000).for_each(|sqn| switch.send(&original(1, sqn)));
            // The kernel's counts for each session are read at most every 100 ms.
            let streams = read(&mut readers, || std::thread::sleep(Duration::from_millis(200)));

            let count = |shard: usize, kind| {
                streams[shard].packets.iter().filter(|it| it.0 == kind).count() as u32
            };
            let late = count(full, Kind::Suspect);
            probes += late;
            assert_eq!(
                (count(full, Kind::Original) + probes, count(1, Kind::Original)),
                (kept, 1_000)
            );
            let dropped =
                |note: Option<u64>| note.map(|it| if it > 0 { it + u64::from(late) } else { 0 });
            assert_eq!(Vec::from_iter(streams.iter().map(|it| it.dropped)), notes.map(dropped));
            for (shard, stream) in streams.iter().enumerate() {
                assert!(stream.missed.iter().all(|it| it.0 == session(shard)));
                let missed: u64 = stream.missed.iter().map(|it| it.1).sum();
                assert_eq!(missed, stream.dropped.unwrap_or(0));
            }
        });
    }
}

#[test]
fn the_kernel_wakes_the_reader_whose_rings_fill() {
    let mut config = Config::default();
    config.capture.ring_bytes = 64 << 10;
    with_readers(&config, |switch, readers| {
        let super::Shared { wakeups, pool, .. } = &*readers[0].shared;
        let pool = pool.as_ref().unwrap();
        let sleep = |shard| wakeups.sleep(shard, std::iter::empty(), 2 * TIMEOUT);
        let (woken, has_woken) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            for shard in 0..SHARDS {
                let woken = woken.clone();
                scope.spawn(move || {
                    sleep(shard);
                    woken.send((shard, pool.is_filling(shard))).unwrap();
                });
            }
            (0..512).for_each(|sqn| switch.send(&original(1, sqn)));
            let mut woken = std::iter::from_fn(|| has_woken.recv_timeout(TIMEOUT).ok());
            let filling = woken.find(|it| it.1);
            readers.iter().for_each(|reader| reader.waker().wake());
            assert_eq!(filling, Some((1, true)));
        });
    });
}

#[test]
fn the_stream_does_not_pass_a_frame_whose_block_is_still_open() {
    with_veth(|switch| {
        let host = packet_socket::open().unwrap();
        packet_socket::bind(&host, if_nametoindex("mirror").unwrap(), libc::ETH_P_IP as u16)
            .unwrap();
        let capture =
            LiveCapture::open_af_packet(&["mirror".to_owned()], &Config::default(), Some(1));
        let (mut reader, mut stream) =
            (capture.unwrap().start().unwrap().remove(0), Stream::default());
        for sqn in 0..10 {
            let before = reader.shared.clock.now();
            switch.send(&original(0, sqn));
            // The host's protocols get a frame after the sockets that take every frame.
            recv(host.as_raw_fd(), &mut [0], MsgFlags::empty()).unwrap();
            let after = reader.shared.clock.now();
            while stream.now <= after + Duration::from_micros(100) {
                assert!(reader.shared.clock.now() < after + TIMEOUT);
                reader.poll(Time::NEVER, &mut stream).unwrap();
            }
            assert_eq!(stream.packets.len(), sqn as usize + 1);
            assert!(
                (before..after + Duration::from_micros(100)).contains(&stream.times[sqn as usize])
            );
        }
    });
}

#[test]
fn a_drivers_own_counters_and_its_queues_are_read_from_the_kernel() {
    with_veth(|switch| {
        let _capture = LiveCapture::open(&["mirror".to_owned()], &Config::default(), None).unwrap();
        let ethtool = Ethtool::of_index(if_nametoindex("mirror").unwrap()).unwrap();
        let names = ethtool.statistic_names().unwrap();
        let mut buffer = StatisticsBuffer::for_counters(names.len()).unwrap();
        let mut value_of = |name| {
            let values = ethtool.statistics(&mut buffer).unwrap();
            assert_eq!(values.len(), names.len());
            values[names.iter().position(|it| it == name).unwrap()]
        };
        assert_eq!(value_of("peer_ifindex"), u64::from(if_nametoindex("switch").unwrap()));
        (0..7).for_each(|sqn| switch.send(&original(0, sqn)));
        let start = Instant::now();
        while value_of("rx_queue_0_xdp_packets") != 7 {
            assert!(start.elapsed() < TIMEOUT);
        }

        // `/sys` does not show this namespace.
        ip("link add wide numrxqueues 3 type veth");
        let status = Netlink::open().unwrap().link_named("wide").unwrap();
        assert_eq!(receive_queues(&status), 3);
    });
}

#[test]
fn a_list_of_counters_that_outgrows_its_buffer_is_an_error() {
    with_veth(|_| {
        // Each queue has at least 7 counters, and the smallest buffer has room for 8,191.
        ip("link add wide numrxqueues 1200 type veth");
        let ethtool = Ethtool::of_index(if_nametoindex("wide").unwrap()).unwrap();
        let read = |count| ethtool.statistics(&mut StatisticsBuffer::for_counters(count).unwrap());
        assert!(read(1).is_none());
        let count = ethtool.statistic_names().unwrap().len();
        assert_eq!(read(count).map(|it| it.len()), Some(count));
    });
}

#[test]
fn the_default_follows_the_queues_and_the_cpus() {
    let hosts = [(0, 2), (16, 1), (16, 6), (2, 64), (64, 64)];
    assert_eq!(hosts.map(|(queues, cpus)| default_shards(queues, cpus)), [1, 1, 3, 2, 8]);
}

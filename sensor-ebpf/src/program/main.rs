//! The XDP program: counts every frame, and hands up a record of each that may be LBT-RM.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![allow(unsafe_code, reason = "this is the kernel boundary")]

mod barrier;
mod packet;
mod pieces;
mod ring;
mod sockets;
mod words;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, xdp_action};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::{PerCpuArray, PerCpuHashMap};
use aya_ebpf::programs::XdpContext;
use aya_log_ebpf::warn;
use sensor_ebpf::maps::{Cpu, Missed, Settings};
use sensor_ebpf::{Filter, Kind, Link, PlainData, Refused, SessionKey, classify_into, flag};

use barrier::{afresh, loaded};
use packet::Packet;

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> =
    Global::new(Settings { ring_slots: 1, verdict: xdp_action::XDP_PASS });

#[unsafe(no_mangle)]
static FILTER: Filter =
    Filter { sources: Refused::NONE, groups: Refused::NONE, ports: Refused::NONE };

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

/// The loader sets the size.
#[map]
static SESSIONS: PerCpuHashMap<SessionKey, Missed> =
    PerCpuHashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[xdp(frags)]
fn lbt_sensor(context: XdpContext) -> u32 {
    if let Some(cpu) = CPUS.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's own, and XDP programs do not nest.
        watch(&context, unsafe { &mut *cpu });
    }
    SETTINGS.load().verdict
}

#[inline(always)]
fn watch(context: &XdpContext, cpu: &mut Cpu) {
    if let Some(plain) = PlainData::find(&Packet::new(context))
        && let Some(kind) = ring::push_plain(cpu.ring, &plain, loaded(&FILTER))
    {
        if let Some(frames) = cpu.frames.get_mut(kind as usize) {
            *frames += 1;
        }
        return;
    }
    let packet = Packet::new(context);
    classify(&packet, cpu);
    if sort(afresh(cpu)) {
        push::<false>(context, &packet, cpu);
    }
}

#[xdp(frags)]
fn lbt_af_xdp(context: XdpContext) -> u32 {
    if let Some(cpu) = CPUS.get_ptr_mut(0) {
        // SAFETY: as above.
        let cpu = unsafe { &mut *cpu };
        cpu.socket = sockets::find(&context);
        if is_for_socket(&context, afresh(cpu)) {
            return sockets::redirect(&context, afresh(cpu).socket);
        }
    }
    SETTINGS.load().verdict
}

/// As [`watch`], but what would go up through the ring is left for `cpu.socket`, if there is one.
#[inline(always)]
fn is_for_socket(context: &XdpContext, cpu: &mut Cpu) -> bool {
    if cpu.socket != Cpu::NO_SOCKET
        && let Some(plain) = PlainData::find(&Packet::new(context))
    {
        plain.fill(&mut cpu.scratch.record);
        let is_wanted = loaded(&FILTER).admits_multicast(&afresh(cpu).scratch.record);
        let kind = if is_wanted { plain.kind() } else { Kind::Other };
        if let Some(frames) = cpu.frames.get_mut(kind as usize) {
            *frames += 1;
        }
        return is_wanted;
    }
    let packet = Packet::new(context);
    classify(&packet, afresh(cpu));
    let cpu = afresh(cpu);
    let piece = &cpu.scratch.piece;
    if cpu.socket != Cpu::NO_SOCKET
        && piece.is_multicast()
        && piece.offset != 0
        && sockets::recalls(piece)
    {
        cpu.pieces += 1;
        return true;
    }
    if !sort(afresh(cpu)) {
        return false;
    }
    let cpu = afresh(cpu);
    if cpu.socket == Cpu::NO_SOCKET {
        cpu.bypassed += 1;
        push::<true>(context, &packet, cpu);
        return false;
    }
    if cpu.scratch.piece.is_multicast() {
        sockets::remember(&cpu.scratch.piece);
    }
    true
}

#[inline(always)]
fn classify(packet: &Packet, cpu: &mut Cpu) {
    words::clear(&mut cpu.scratch);
    if classify_into(packet, Link::Ethernet, &mut cpu.scratch).is_none() {
        cpu.scratch.record.set_kind(Kind::Other);
    }
}

/// Generic so that each program has its own copy of the logging, which is then inlined. A shared
/// copy leaves a symbol in the object whose name differs from one build machine to the next.
#[inline(always)]
fn push<const AF_XDP: bool>(context: &XdpContext, packet: &Packet, cpu: &mut Cpu) {
    if ring::push(cpu.ring, packet, &afresh(cpu).scratch).is_none() {
        count_missed::<AF_XDP>(context, afresh(cpu));
    }
}

/// Counts the frame in `cpu.scratch`, and gives whether it goes up.
#[inline(always)]
fn sort(cpu: &mut Cpu) -> bool {
    let has_record = cpu.scratch.record.kind() != Kind::Other;
    if cpu.scratch.piece.len > 0 && pieces::is_wanted(cpu, has_record) {
        // The record stays, so that a first fragment that finds no room still counts.
        let found = &mut cpu.scratch;
        found.record.flags |= flag::PIECE;
        (found.body_at, found.body_len) = (found.piece.at, found.piece.len);
        found.end = found.piece.end;
        cpu.pieces += 1;
        return true;
    }
    if !has_record || !loaded(&FILTER).admits(&afresh(cpu).scratch.record) {
        cpu.frames[Kind::Other as usize] += 1;
        cpu.cut_short += u64::from(cpu.scratch.record.flags & flag::CUT_SHORT != 0);
        return false;
    }
    let cpu = afresh(cpu);
    let record = &cpu.scratch.record;
    let kind = record.kind();
    cpu.frames[kind as usize] += 1;
    let is_stranger = kind == Kind::Suspect && SESSIONS.get_ptr(record.session).is_none();
    cpu.strangers += u64::from(is_stranger);
    !is_stranger
}

#[inline(always)]
fn count_missed<const AF_XDP: bool>(context: &XdpContext, cpu: &mut Cpu) {
    let record = &cpu.scratch.record;
    if let Some(missed) = SESSIONS.get_ptr_mut(record.session) {
        // SAFETY: as for `CPUS`. A removed entry stays valid until the program returns.
        unsafe { &mut *missed }.count(record);
    }
    cpu.dropped += 1;
    if cpu.dropped == 1 {
        log_first_drop::<AF_XDP>(context, cpu.ring);
    }
}

#[inline(always)]
fn log_first_drop<const AF_XDP: bool>(context: &XdpContext, ring: u64) {
    if ring == Cpu::NO_RING {
        warn!(context, "frames arrive on a CPU that came online after the start: restart");
    } else {
        warn!(context, "ring {} overflowed; if this recurs, raise capture.ring_bytes", ring);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

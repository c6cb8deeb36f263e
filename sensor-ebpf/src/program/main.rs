//! The XDP program: counts every frame, and sends the daemon a record of each that may be LBT-RM.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![allow(unsafe_code, reason = "this is the kernel boundary")]

mod barrier;
mod copied_frame;
mod fragments;
#[cfg_attr(not(feature = "no-frags"), path = "kernel/frags.rs")]
#[cfg_attr(feature = "no-frags", path = "kernel/no_frags.rs")]
mod kernel;
mod mem;
mod pool;
mod ring;
mod sockets;
mod xdp_frame;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, xdp_action};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::{PerCpuArray, PerCpuHashMap};
use aya_ebpf::programs::XdpContext;
use aya_log_ebpf::warn;
use sensor_ebpf::maps::{CpuState, Missed, Settings};
use sensor_ebpf::{DenyList, FastPathData, Filter, Kind, Link, SessionKey, classify_into, flag};

use barrier::{opaque_global, reload};
use copied_frame::CopiedFrame;
use xdp_frame::XdpFrame;

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> =
    Global::new(Settings { shards: 1, verdict: xdp_action::XDP_PASS });

#[unsafe(no_mangle)]
static FILTER: Filter =
    Filter { sources: DenyList::NONE, groups: DenyList::NONE, ports: DenyList::NONE };

#[map]
static CPUS: PerCpuArray<CpuState> = PerCpuArray::with_max_entries(1, 0);

/// The loader sets the size.
#[map]
static SESSIONS: PerCpuHashMap<SessionKey, Missed> =
    PerCpuHashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[cfg_attr(not(feature = "no-frags"), xdp(frags))]
#[cfg_attr(feature = "no-frags", xdp)]
#[inline(always)]
fn lbt_sensor(context: XdpContext) -> u32 {
    if let Some(cpu) = CPUS.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's own, and XDP programs do not nest.
        handle_frame(&context, unsafe { &mut *cpu });
    }
    SETTINGS.load().verdict
}

#[inline(always)]
fn handle_frame(context: &XdpContext, cpu: &mut CpuState) {
    if let Some(data) = FastPathData::find(&XdpFrame::new(context))
        && let Some(kind) = ring::push_fast_path(cpu.place, &data, opaque_global(&FILTER))
    {
        if let Some(frames) = cpu.frames.get_mut(kind as usize) {
            *frames += 1;
        }
        return;
    }
    let packet = XdpFrame::new(context);
    classify(&packet, cpu);
    if count_and_filter(reload(cpu)) {
        push::<false>(context, &packet, cpu);
    }
}

#[cfg_attr(not(feature = "no-frags"), xdp(frags))]
#[cfg_attr(feature = "no-frags", xdp)]
#[inline(always)]
fn lbt_af_xdp(context: XdpContext) -> u32 {
    if let Some(cpu) = CPUS.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's own, and XDP programs do not nest.
        let cpu = unsafe { &mut *cpu };
        cpu.socket = sockets::find(&context);
        if is_for_socket(&context, reload(cpu)) {
            return sockets::redirect(&context, reload(cpu).socket);
        }
    }
    SETTINGS.load().verdict
}

/// As [`handle_frame`], but returns true if the frame is to be redirected to `cpu.socket`.
#[inline(always)]
fn is_for_socket(context: &XdpContext, cpu: &mut CpuState) -> bool {
    if cpu.socket != CpuState::NO_SOCKET
        && let Some(data) = FastPathData::find(&XdpFrame::new(context))
    {
        data.fill(&mut cpu.scratch.record);
        let is_wanted = opaque_global(&FILTER).admits_multicast(&reload(cpu).scratch.record);
        let kind = if is_wanted { data.kind() } else { Kind::Other };
        if let Some(frames) = cpu.frames.get_mut(kind as usize) {
            *frames += 1;
        }
        return is_wanted;
    }
    let packet = XdpFrame::new(context);
    classify(&packet, reload(cpu));
    let cpu = reload(cpu);
    let fragment = &cpu.scratch.fragment;
    if cpu.socket != CpuState::NO_SOCKET
        && fragment.is_multicast()
        && fragment.offset != 0
        && sockets::is_remembered(fragment)
    {
        cpu.fragments += 1;
        return true;
    }
    if !count_and_filter(reload(cpu)) {
        return false;
    }
    let cpu = reload(cpu);
    if cpu.socket == CpuState::NO_SOCKET {
        cpu.bypassed += 1;
        push::<true>(context, &packet, cpu);
        return false;
    }
    if cpu.scratch.fragment.is_multicast() {
        sockets::remember(&cpu.scratch.fragment);
    }
    true
}

#[inline(always)]
fn classify(packet: &XdpFrame, cpu: &mut CpuState) {
    mem::clear(&mut cpu.scratch);
    let (link, out) = (Link::Ethernet, &mut cpu.scratch);
    let found = if !kernel::HAS_FRAGS || !packet.lacks_headers() {
        classify_into(packet, link, out)
    } else if let Some(copy) = CopiedFrame::of(packet) {
        classify_into(&copy, link, out)
    } else {
        None
    };
    if found.is_none() {
        cpu.scratch.record.set_kind(Kind::Other);
    }
}

/// Generic so that each program has its own copy of the logging, which is then inlined. A shared
/// copy leaves a symbol in the object whose name differs from one build machine to the next.
#[inline(always)]
fn push<const AF_XDP: bool>(context: &XdpContext, packet: &XdpFrame, cpu: &mut CpuState) {
    if ring::push(packet, reload(cpu)).is_none() {
        count_missed::<AF_XDP>(context, reload(cpu));
    }
}

/// Counts the frame in `cpu.scratch`, and returns whether the daemon needs it.
#[inline(always)]
fn count_and_filter(cpu: &mut CpuState) -> bool {
    let has_record = cpu.scratch.record.kind() != Kind::Other;
    if cpu.scratch.fragment.len > 0 && fragments::is_wanted(cpu, has_record) {
        // The record is kept, so that a first fragment is counted for its session if the ring is
        // full.
        let found = &mut cpu.scratch;
        found.record.flags |= flag::RAW_FRAGMENT;
        (found.body_at, found.body_len) = (found.fragment.at, found.fragment.len);
        found.end = found.fragment.end;
        cpu.fragments += 1;
        return true;
    }
    if !has_record || !opaque_global(&FILTER).admits(&reload(cpu).scratch.record) {
        cpu.frames[Kind::Other as usize] += 1;
        cpu.truncated += u64::from(cpu.scratch.record.flags & flag::TRUNCATED != 0);
        if !has_record {
            cpu.not_understood.add(cpu.scratch.not_understood);
        }
        return false;
    }
    let cpu = reload(cpu);
    let record = &cpu.scratch.record;
    let kind = record.kind();
    cpu.frames[kind as usize] += 1;
    let is_unknown_suspect = kind == Kind::Suspect && SESSIONS.get_ptr(record.session).is_none();
    cpu.unknown_suspects += u64::from(is_unknown_suspect);
    !is_unknown_suspect
}

#[inline(always)]
fn count_missed<const AF_XDP: bool>(context: &XdpContext, cpu: &mut CpuState) {
    let record = &cpu.scratch.record;
    if let Some(missed) = SESSIONS.get_ptr_mut(record.session) {
        // SAFETY: as for `CPUS`. A removed entry stays valid until the program returns.
        unsafe { &mut *missed }.count(record);
    }
    ring::count_drop(cpu);
    cpu.dropped += 1;
    if cpu.dropped == 1 {
        log_first_drop::<AF_XDP>(context, cpu.place);
    }
}

#[inline(always)]
fn log_first_drop<const AF_XDP: bool>(context: &XdpContext, place: u64) {
    if place == CpuState::NO_RING {
        warn!(context, "frames arrive on a CPU that came online after the start: restart");
    } else {
        warn!(context, "ring {} overflowed; if this recurs, raise capture.ring_bytes", place);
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

//! The XDP program: counts every frame, and hands up a record of each that may be LBT-RM.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![allow(unsafe_code, reason = "this is the kernel boundary")]

mod barrier;
mod packet;
mod ring;
mod words;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, xdp_action};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::{PerCpuArray, PerCpuHashMap};
use aya_ebpf::programs::XdpContext;
use aya_log_ebpf::warn;
use sensor_ebpf::maps::{Cpu, Missed, Settings};
use sensor_ebpf::{Kind, SessionKey, classify_into};

use barrier::afresh;
use packet::Packet;

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> =
    Global::new(Settings { ring_slots: 1, verdict: xdp_action::XDP_PASS });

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
    let packet = Packet::new(context);
    words::clear(&mut cpu.scratch);
    if classify_into(&packet, &mut cpu.scratch).is_none() {
        cpu.frames[Kind::Other as usize] += 1;
        return;
    }
    let cpu = afresh(cpu);
    let record = &cpu.scratch.record;
    let kind = record.kind();
    cpu.frames[kind as usize] += 1;
    if kind == Kind::Suspect && SESSIONS.get_ptr(record.session).is_none() {
        cpu.strangers += 1;
    } else if ring::push(cpu.ring, &packet, &cpu.scratch).is_none() {
        count_missed(context, afresh(cpu));
    }
}

#[inline(always)]
fn count_missed(context: &XdpContext, cpu: &mut Cpu) {
    let record = &cpu.scratch.record;
    if let Some(missed) = SESSIONS.get_ptr_mut(record.session) {
        // SAFETY: as for `CPUS`. A removed entry stays valid until the program returns.
        unsafe { &mut *missed }.count(record);
    }
    cpu.dropped += 1;
    if cpu.dropped == 1 {
        log_first_drop(context, cpu.ring);
    }
}

#[inline(always)]
fn log_first_drop(context: &XdpContext, ring: u64) {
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

//! The decoder's part in live capture, where the XDP program has classified most frames already.

use sensor_core::observation::{Note, Observation, Sink, observe_each};
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Kind, Link, RawStamp, flag};

use super::{CapturedFrame, Decoder, Reassemble, add_fragment};
use crate::capture::reassembly::Arrival;

impl Decoder {
    /// Whether a packet from the kernel would go to the sink and change nothing here.
    #[inline(always)]
    fn would_pass_on(&self, Slot { at, record, captured, body_len, .. }: &Slot) -> bool {
        Time(*at) < self.due
            && record.flags & (flag::RAW_FRAGMENT | flag::STAMPED) == 0
            && (record.kind() != Kind::Nak || captured == body_len)
            && self.sessions.is_usual(record)
    }

    /// Wraps `sink`. The wrapper takes the host's times.
    pub fn after_kernel<'a>(&'a mut self, sink: &'a mut impl Sink) -> impl Sink {
        AfterKernel { decoder: self, sink }
    }
}

struct AfterKernel<'a, S> {
    decoder: &'a mut Decoder,
    sink: &'a mut S,
}

impl<S: Sink> AfterKernel<'_, S> {
    #[inline(never)]
    fn observe_stamped(&mut self, observation: &Observation<'_>) -> Option<()> {
        let (body, raw) = observation.body.split_last_chunk::<{ size_of::<RawStamp>() }>()?;
        let raw: RawStamp = bytemuck::pod_read_unaligned(raw);
        let body = body.get(..raw.captured.into())?;
        let at = self.decoder.stamped_time(self.sink, observation.at, &raw, true)?;
        self.observe_plain(&Observation { at, body, ..*observation });
        Some(())
    }

    #[inline(always)]
    fn observe_plain(&mut self, observation: &Observation<'_>) {
        let Observation { at, frame, record, body, .. } = *observation;
        self.decoder.expire(self.sink, at);
        if record.flags & flag::RAW_FRAGMENT == 0 {
            return self.decoder.filter_by_session(self.sink, observation);
        }
        self.decoder.raw_fragments += 1;
        add_fragment(
            &mut self.decoder.unicast,
            self.sink,
            Arrival { at, frame, vlan: record.vlan },
            body,
        );
        self.decoder.observe_datagrams(self.sink, Reassemble::Unicast);
    }
}

impl<S: Sink> Sink for AfterKernel<'_, S> {
    /// A frame from a socket arrives unclassified.
    #[inline]
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        self.decoder.observe(self.sink, CapturedFrame { at, number: 0, link, bytes, wire_len });
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        match observation.record.flags & flag::STAMPED {
            0 => self.observe_plain(observation),
            _ => _ = self.observe_stamped(observation),
        }
    }

    #[inline]
    fn observe_slots(&mut self, slots: &[Slot], first_frame: u64) {
        match slots.iter().all(|slot| self.decoder.would_pass_on(slot)) {
            true => self.sink.observe_slots(slots, first_frame),
            false => observe_each(self, slots, first_frame),
        }
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        let at = self.decoder.unstamped_time(at);
        self.decoder.expire(self.sink, at);
        self.sink.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.decoder.note(self.sink, at, note);
    }

    fn advance(&mut self, now: Time) {
        self.decoder.send_totals(self.sink, now);
        let now = self.decoder.unstamped_time(now);
        self.decoder.expire(self.sink, now);
        self.sink.advance(now);
    }
}

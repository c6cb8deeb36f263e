//! A part of a capture, by time, session and host. A first pass over the files finds what belongs
//! to the part, and a second pass cuts it out.

mod cut;
mod sessions;
mod survey;
mod writer;

use std::net::Ipv4Addr;
use std::ops::Range;

use anyhow::{Result, ensure};
pub use cut::Cut;
use foldhash::HashSet;
use jiff::tz::TimeZone;
use sensor_core::observation::{Observation, endpoint, peer};
use sensor_core::time::{Span, WallTime};
use sensor_core::wire::lbmr;
use sensor_ebpf::{Kind, SessionKey};
pub use sessions::SessionFilter;
use survey::KeptFrame;
pub use survey::Survey;
pub use writer::PartWriter;

use crate::when::{self, Clocks, When};

#[derive(clap::Args)]
#[command(next_help_heading = "A part of the capture")]
pub struct PartFlags {
    /// From this time, such as 14:32, "2026-01-05 14:32" or -10m, in the plant's time zone
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<When>,

    /// Up to this time, which is left out
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<When>,

    #[command(flatten)]
    sessions: SessionFilter,

    /// Only this host: the sessions that it sends, and its own losses on those that it NAKs
    #[arg(long = "host", value_name = "ADDR")]
    hosts: Vec<Ipv4Addr>,
}

impl PartFlags {
    pub fn is_empty(&self) -> bool {
        self.since.is_none() && self.until.is_none() && !self.chooses_sessions()
    }

    fn chooses_sessions(&self) -> bool {
        !(self.sessions.is_empty() && self.hosts.is_empty())
    }
}

pub struct Part {
    times: Range<WallTime>,
    /// None for all. Each is also there with the id 0, as an ICMP error may not quote the id.
    sessions: Option<HashSet<SessionKey>>,
    hosts: Vec<Ipv4Addr>,
    /// From outside `times`, for the topics that may have no advertisement inside.
    advertisements: Vec<KeptFrame>,
    /// How the times were read. None if none was given.
    pub read_as: Option<String>,
}

impl Part {
    /// Fails if nothing in the capture fits the flags.
    pub fn new(flags: &PartFlags, survey: Survey<'_>, zone: TimeZone) -> Result<Part> {
        let known = survey.frames.unwrap_or(Span::at(WallTime(0)));
        let clocks = Clocks { zone, known };
        let [since, until] = when::read_span(flags.since.as_ref(), flags.until.as_ref(), &clocks)?;
        let times = since.unwrap_or(WallTime(0))..until.unwrap_or(WallTime(u64::MAX));
        let describe = |first, last| {
            format!(
                "from {} to {}",
                when::describe(first, &clocks.zone),
                when::describe(last, &clocks.zone)
            )
        };
        let overlaps = |span: Span<WallTime>| span.first < times.end && span.last >= times.start;
        ensure!(
            overlaps(known),
            "the capture has no frame in that span: it runs {}",
            describe(known.first, known.last)
        );
        let (mut sessions, mut advertisements) = (HashSet::default(), Vec::new());
        for (key, session) in
            survey.sessions.iter().filter(|(_, it)| it.packets.is_some_and(overlaps))
        {
            let is_of_host = flags.hosts.is_empty()
                || flags.hosts.contains(endpoint(*key).ip())
                || session.naks_of_hosts.is_some_and(overlaps);
            let topics = Vec::from_iter(session.topics.values().map(|it| &it.name));
            if is_of_host && flags.sessions.admits(session.name(*key), &topics) {
                sessions.extend([*key, SessionKey::new(key.address, key.port, 0)]);
                let advertised = session.topics.values().filter_map(|it| it.advertised.as_ref());
                let outside = advertised
                    .filter(|(frame, last)| !times.contains(&frame.at) && !times.contains(last));
                advertisements.extend(outside.map(|(frame, _)| frame.clone()));
            }
        }
        ensure!(
            !flags.chooses_sessions() || !sessions.is_empty(),
            "no session fits those flags: `analyze` without them lists the sessions, and `--json` their topics"
        );
        advertisements.sort();
        advertisements.dedup();
        let read_as = since
            .or(until)
            .map(|_| describe(since.unwrap_or(known.first), until.unwrap_or(known.last)));
        let (sessions, hosts) = (flags.chooses_sessions().then_some(sessions), flags.hosts.clone());
        Ok(Part { times, sessions, hosts, advertisements, read_as })
    }

    /// Whether the packet belongs to the part, if its time does.
    fn has(&self, packet: &Observation<'_>) -> bool {
        let (Some(sessions), record) = (&self.sessions, packet.record) else { return true };
        let is_of_host = || {
            let ends = [endpoint(record.session), peer(record)];
            self.hosts.is_empty() || ends.iter().any(|it| self.hosts.contains(it.ip()))
        };
        match record.kind() {
            Kind::Resolution => lbmr::parse(packet.body).any(|it| sessions.contains(&it.session)),
            Kind::Nak | Kind::Unreachable => sessions.contains(&record.session) && is_of_host(),
            _ => sessions.contains(&record.session),
        }
    }
}

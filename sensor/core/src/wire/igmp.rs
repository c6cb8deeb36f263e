//! IGMP, versions 1 to 3.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::View;

const QUERY: u8 = 0x11;
const REPORT_1: u8 = 0x12;
const REPORT_2: u8 = 0x16;
const LEAVE_2: u8 = 0x17;
const REPORT_3: u8 = 0x22;

const IS_INCLUDE: u8 = 1;
const IS_EXCLUDE: u8 = 2;
const TO_INCLUDE: u8 = 3;
const TO_EXCLUDE: u8 = 4;
const ALLOW: u8 = 5;

/// A querier's timers. Before version 3 a query has only the response time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryTimers {
    pub robustness: u32,
    pub interval: Duration,
    pub response: Duration,
}

impl Default for QueryTimers {
    fn default() -> Self {
        Self {
            robustness: 2,
            interval: Duration::from_secs(125),
            response: Duration::from_secs(10),
        }
    }
}

impl QueryTimers {
    pub fn querier_timeout(self) -> Duration {
        self.interval * self.robustness + self.response / 2
    }

    pub fn membership_timeout(self) -> Duration {
        self.interval * self.robustness + self.response
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Version 3 tells a join from an answer to a query.
    Join,
    Answer,
    /// Of version 1 or 2.
    OldReport,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    GeneralQuery(QueryTimers),
    Group(Ipv4Addr, Change),
}

/// What a packet says, as far as it can be read.
pub fn parse(bytes: &[u8], mut take: impl FnMut(Message)) -> Option<()> {
    let header = View::<8>::at(bytes, 0)?;
    let group = Ipv4Addr::from(header.u32::<4>());
    let mut change = |group: Ipv4Addr, change| {
        if group.is_multicast() {
            take(Message::Group(group, change));
        }
    };
    match header.u8::<0>() {
        QUERY if group.is_unspecified() => take(Message::GeneralQuery(timers(header, bytes))),
        REPORT_1 | REPORT_2 => change(group, Change::OldReport),
        LEAVE_2 => change(group, Change::Leave),
        REPORT_3 => {
            let mut at = 8;
            for _ in 0..header.u16::<6>() {
                let record = View::<8>::at(bytes, at)?;
                let (extra, sources) =
                    (usize::from(record.u8::<1>()), usize::from(record.u16::<2>()));
                at += 8 + 4 * (extra + sources);
                let group = record.u32::<4>().into();
                match (record.u8::<0>(), sources) {
                    (IS_INCLUDE | TO_INCLUDE, 0) => change(group, Change::Leave),
                    (IS_INCLUDE | IS_EXCLUDE, _) => change(group, Change::Answer),
                    (TO_INCLUDE | TO_EXCLUDE, _) | (ALLOW, 1..) => change(group, Change::Join),
                    _ => {}
                }
            }
        }
        _ => {}
    }
    Some(())
}

fn timers(header: View<'_, 8>, bytes: &[u8]) -> QueryTimers {
    let (default, version_3) = (QueryTimers::default(), View::<4>::at(bytes, 8));
    let decode = |code: u8| match code {
        128.. if version_3.is_some() => u64::from(16 + (code & 15)) << (3 + (code >> 4 & 7)),
        _ => code.into(),
    };
    let given = |code: u8| Some(code).filter(|&it| it != 0);
    let response = given(header.u8::<1>()).map(|it| Duration::from_millis(100 * decode(it)));
    let robustness = version_3.and_then(|it| given(it.u8::<0>() & 7));
    let interval = version_3.and_then(|it| given(it.u8::<1>()));
    QueryTimers {
        robustness: robustness.map_or(default.robustness, u32::from),
        interval: interval.map_or(default.interval, |it| Duration::from_secs(decode(it))),
        response: response.unwrap_or(default.response),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(bytes: &[u8]) -> Vec<Message> {
        let mut all = Vec::new();
        parse(bytes, |it| all.push(it));
        all
    }

    #[test]
    fn the_timers_are_those_of_the_rfcs() {
        let [Message::GeneralQuery(old)] = messages(&[0x11, 100, 0, 0, 0, 0, 0, 0])[..] else {
            panic!()
        };
        assert_eq!(
            [old.querier_timeout(), old.membership_timeout()].map(|it| it.as_secs()),
            [255, 260]
        );
        let [Message::GeneralQuery(new)] =
            messages(&[0x11, 0x8f, 0, 0, 0, 0, 0, 0, 3, 0x92, 0, 0])[..]
        else {
            panic!()
        };
        assert_eq!(
            (new.robustness, new.interval.as_secs(), new.response.as_millis()),
            (3, 288, 24_800)
        );
        assert_eq!(messages(&[0x11, 100, 0, 0, 239, 1, 1, 1]), []);
    }

    #[test]
    fn records_with_sources_are_stepped_over() {
        let report: [&[u8]; 5] = [
            &[0x22, 0, 0, 0, 0, 0, 0, 5],
            &[5, 1, 0, 1, 239, 0, 0, 1, 10, 0, 0, 1, 9, 9, 9, 9],
            &[6, 0, 0, 1, 239, 0, 0, 2, 10, 0, 0, 1],
            &[3, 0, 0, 0, 239, 0, 0, 3],
            &[2, 0, 0, 0, 239, 0, 0, 4],
        ];
        let group = |last, change| Message::Group(Ipv4Addr::new(239, 0, 0, last), change);
        let expected = [group(1, Change::Join), group(3, Change::Leave), group(4, Change::Answer)];
        assert_eq!(messages(&report.concat()), expected);
    }
}

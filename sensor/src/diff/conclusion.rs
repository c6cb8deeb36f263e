//! Words the conclusion of a comparison: is the network or a host losing the packets?

use sensor_core::words::{count, counted};

use super::Side;
use super::result::{LocatedLosses, Location, SessionDiff};

/// The first sentence names the main cause. Later ones add other causes and doubts.
pub fn conclude(sessions: &[SessionDiff]) -> String {
    let sum = |figure: &dyn Fn(&SessionDiff) -> u64| sessions.iter().map(figure).sum::<u64>();
    let at = |location: Location, figure: fn(&LocatedLosses) -> u64| {
        sum(&|it| figure(&it.totals.losses[location as usize]))
    };
    let naked = |location| at(location, |losses| losses.naked);
    let not_naked = |location| at(location, |losses| losses.count - losses.naked);
    let absent = |side| sum(&|it| u64::from(it.absent_from() == Some(side)));
    let all_naked = sum(&|it| it.totals.losses.iter().map(|losses| losses.naked).sum());

    let mut sentences = Vec::new();
    if absent(Side::B) > 0 {
        sentences.push(format!(
            "It is the network: B does not get {} that A sees, or gets no more. Check multicast \
             routing and IGMP, unless nobody behind B subscribes.",
            counted(absent(Side::B), "session")
        ));
    }
    let mut locations =
        [Location::Between, Location::AfterB, Location::BeforeA, Location::Elsewhere];
    locations.sort_by_key(|&location| std::cmp::Reverse(naked(location)));
    let [most, others @ ..] = locations;
    if naked(most) > 0 {
        let opening = match (sentences.is_empty(), naked(most) == all_naked) {
            (false, _) => "It is also",
            (true, true) => "It is",
            (true, false) if naked(most) * 2 > all_naked => "It is mostly",
            (true, false) => "It is partly",
        };
        let share = match naked(most) == all_naked {
            true => format!("every NAKed packet ({})", count(all_naked)),
            false => format!("{} of {} NAKed packets", count(naked(most)), count(all_naked)),
        };
        sentences.push(format!("{opening} {}: {share} {}.", cause(most), how_far(most)));
        let others = others.into_iter().filter(|&location| naked(location) > 0);
        sentences.extend(others.map(|it| format!("Another {} {}.", count(naked(it)), how_far(it))));
    }
    for (location, doubted) in
        [(Location::Between, "B's capture"), (Location::BeforeA, "both captures")]
    {
        if not_naked(location) > 0 {
            let opening = match sentences.is_empty() {
                true => format!("It looks like {}: ", cause(location)),
                false => String::new(),
            };
            sentences.push(format!(
                "{opening}{} {} with no NAK seen, so {doubted} may be at fault instead.",
                counted(not_naked(location), "packet"),
                how_far(location)
            ));
        }
    }
    if sentences.is_empty() && all_naked == 0 {
        sentences.push(match sum(&|it| it.totals.compared) {
            0 => "Nothing was compared.".to_owned(),
            compared => format!("No loss shows in {}.", counted(compared, "sequence number")),
        });
    }
    let mut remark = |number: u64, start: &str, noun: &str, end: &str| {
        sentences.extend((number > 0).then(|| format!("{start} {} {end}.", counted(number, noun))));
    };
    let check_a = "that B has: check A's mirror, and that A is the side nearer the source";
    remark(naked(Location::Unknown), "A sensor's own drops hide where", "NAKed packet", "got lost");
    let mismatched = sum(&|it| it.totals.counts.mismatched);
    remark(mismatched, "The sides disagree on", "packet", "that both have");
    remark(sum(&|it| it.totals.counts.missing_from_a), "A lacks", "packet", check_a);
    remark(absent(Side::A), "A does not get", "session", "that B sees");
    sentences.join(" ")
}

fn cause(location: Location) -> &'static str {
    match location {
        Location::BeforeA => "the source's host, or the network before A",
        Location::Between => "the network",
        Location::AfterB => "the host, or the last hop after B",
        Location::Elsewhere | Location::Unknown => "another branch of the network, or a host on it",
    }
}

fn how_far(location: Location) -> &'static str {
    match location {
        Location::BeforeA => "reached neither A nor B",
        Location::Between => "went missing between A and B",
        Location::AfterB => "got as far as B",
        Location::Elsewhere | Location::Unknown => "got as far as B, with no NAK from behind B",
    }
}

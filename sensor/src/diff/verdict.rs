//! Words the conclusion of a comparison: is the network or a host losing the packets?

use sensor_core::words::{count, counted};

use super::Side;
use super::outcome::{Losses, Place, SessionDiff};

/// The first sentence names the main cause. Later ones add other causes and doubts.
pub fn conclude(sessions: &[SessionDiff]) -> String {
    let sum = |figure: &dyn Fn(&SessionDiff) -> u64| sessions.iter().map(figure).sum::<u64>();
    let at = |place: Place, figure: fn(&Losses) -> u64| {
        sum(&|it| figure(&it.tally.losses[place as usize]))
    };
    let naked = |place| at(place, |losses| losses.naked);
    let unasked = |place| at(place, |losses| losses.count - losses.naked);
    let absent = |side| sum(&|it| u64::from(it.absent_from() == Some(side)));
    let all_naked = sum(&|it| it.tally.losses.iter().map(|losses| losses.naked).sum());

    let mut sentences = Vec::new();
    if absent(Side::B) > 0 {
        sentences.push(format!(
            "It is the network: B does not get {} that A sees, or gets no more. Check multicast \
             routing and IGMP, unless nobody behind B subscribes.",
            counted(absent(Side::B), "session")
        ));
    }
    let mut places = [Place::Between, Place::AfterB, Place::BeforeA, Place::Elsewhere];
    places.sort_by_key(|&place| std::cmp::Reverse(naked(place)));
    let [most, others @ ..] = places;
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
        sentences.push(format!("{opening} {}: {share} {}.", culprit(most), fate(most)));
        let others = others.into_iter().filter(|&place| naked(place) > 0);
        sentences.extend(others.map(|it| format!("Another {} {}.", count(naked(it)), fate(it))));
    }
    for (place, doubted) in [(Place::Between, "B's capture"), (Place::BeforeA, "both captures")] {
        if unasked(place) > 0 {
            let opening = match sentences.is_empty() {
                true => format!("It looks like {}: ", culprit(place)),
                false => String::new(),
            };
            sentences.push(format!(
                "{opening}{} {} with no NAK seen, so {doubted} may be at fault instead.",
                counted(unasked(place), "packet"),
                fate(place)
            ));
        }
    }
    if sentences.is_empty() && all_naked == 0 {
        sentences.push(match sum(&|it| it.tally.compared) {
            0 => "Nothing was compared.".to_owned(),
            compared => format!("No loss shows in {}.", counted(compared, "sequence number")),
        });
    }
    let mut remark = |number: u64, start: &str, noun: &str, end: &str| {
        sentences.extend((number > 0).then(|| format!("{start} {} {end}.", counted(number, noun))));
    };
    let check_a = "that B has: check A's mirror, and that A is the side nearer the source";
    remark(naked(Place::Unknown), "A sensor's own drops hide where", "NAKed packet", "got lost");
    let mismatched = sum(&|it| it.tally.counts.mismatched);
    remark(mismatched, "The sides disagree on", "packet", "that both have");
    remark(sum(&|it| it.tally.counts.missing_from_a), "A lacks", "packet", check_a);
    remark(absent(Side::A), "A does not get", "session", "that B sees");
    sentences.join(" ")
}

fn culprit(place: Place) -> &'static str {
    match place {
        Place::BeforeA => "the source's host, or the network before A",
        Place::Between => "the network",
        Place::AfterB => "the host, or the last hop after B",
        Place::Elsewhere | Place::Unknown => "another branch of the network, or a host on it",
    }
}

fn fate(place: Place) -> &'static str {
    match place {
        Place::BeforeA => "reached neither A nor B",
        Place::Between => "went missing between A and B",
        Place::AfterB => "got as far as B",
        Place::Elsewhere | Place::Unknown => "got as far as B, with no NAK from behind B",
    }
}

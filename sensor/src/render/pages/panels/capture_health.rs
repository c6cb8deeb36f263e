//! The health of the capture: links that are down, dropped frames and warnings.

use maud::{Markup, html};
use sensor_core::report::{Capture, DropStage};
use sensor_core::words::{count, counted};

use crate::render::pages::widgets::{badge, date_time, left_out, panel, tile};

const MAX_WARNINGS: usize = 10;

/// Reasons to doubt the figures.
pub fn doubts(capture: &Capture) -> Vec<String> {
    let down = capture.links.iter().filter(|(_, up)| !**up);
    let mut doubts: Vec<_> = down.map(|(name, _)| format!("The link of {name} is down.")).collect();
    if capture.frames == 0 {
        doubts.push("No frame has arrived.".to_owned());
    }
    doubts.extend(capture.warnings.iter().map(|warning| warning.message.clone()));
    if capture.malformed > 0 {
        let packets = counted(capture.malformed, "malformed packet");
        doubts.push(format!("Left out of every figure: {packets}."));
    }
    doubts
}

/// Draws nothing if there are no doubts.
pub fn warnings(doubts: &[String]) -> Markup {
    let rows = html! {
        @for doubt in doubts.iter().take(MAX_WARNINGS) { div.row { (badge("warning")) span.sentence { (doubt) } } }
        (left_out(doubts.len().saturating_sub(MAX_WARNINGS) as u64, "further warnings"))
    };
    html! { @if !doubts.is_empty() { (panel("Limits of the sensor's view", "Read the figures with care.", rows)) } }
}

pub fn figures(capture: &Capture) -> Markup {
    let stages = [DropStage::Limits, DropStage::Nic, DropStage::Ring]
        .map(|it| (it.name(), capture.dropped.get(it)));
    let dropped = stages.iter().map(|(_, frames)| *frames).fold(0, u64::saturating_add);
    let stages = stages.map(|(stage, frames)| format!("{stage} {}", count(frames)));
    let links = capture.links.iter();
    let links = links.map(|(name, &up)| format!("{name} is {}. ", if up { "up" } else { "down" }));
    let aside = html! {
        (links.collect::<String>())
        @if capture.last_frame.is_some() { "Last frame " (date_time(capture.last_frame)) }
    };
    let tiles = html! {
        dl.tiles {
            (tile("Frames", count(capture.frames), format!("{} LBT-RM", count(capture.lbtrm_frames)), false))
            (tile("Dropped by the sensor", count(dropped), stages.join(" · "), dropped > 0))
            (tile("Lost by the mirror", count(capture.mirror_lost), "gaps that nobody NAKed", capture.mirror_lost > 0))
            (tile("Duplicates", count(capture.duplicates), "copies made by the mirror", false))
            (tile("Malformed", count(capture.malformed), "left out of every figure", capture.malformed > 0))
            @if capture.crc_errors > 0 {
                (tile("CRC errors", count(capture.crc_errors), "frames that the card received damaged", true))
            }
        }
        @if let Some(clock) = capture.timestamps.sentence() { div.row { span.sentence { (clock) } } }
    };
    panel("Sensor", aside, tiles)
}

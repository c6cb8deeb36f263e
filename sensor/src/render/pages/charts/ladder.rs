//! The packets of one loss, between the source's line and the receiver's.

use jiff::Timestamp;
use maud::{Markup, html};

use super::super::parts::{between, seconds};

const HEAD: usize = 46;
const RUNG: usize = 46;
const SOURCE: &str = "24%";
const RECEIVER: &str = "90%";

pub enum Arrow {
    Out,
    /// From the source, and never arrived.
    Lost,
    /// From the source, in answer to another receiver.
    ForAnother,
    Back,
    /// No packet: the source's line ends.
    End,
}

pub struct Rung {
    pub time: Timestamp,
    pub arrow: Arrow,
    pub label: String,
    pub remark: String,
    pub frame: Option<u64>,
}

pub fn ladder(source: &str, receiver: &str, rungs: &[Rung]) -> Markup {
    let level = |nth: usize| HEAD + RUNG * nth + RUNG * 2 / 3;
    let height = HEAD + RUNG * rungs.len() + RUNG / 4;
    let end = rungs.iter().position(|rung| matches!(rung.arrow, Arrow::End));
    let labels: Vec<_> = rungs.iter().map(|rung| rung.label.as_str()).collect();
    html! {
        div.ladder {
            svg width="100%" height=(height) role="img" aria-label={ "In order: " (labels.join(", ")) } {
                text y="16" { "Since the" }
                text y="32" { "last step" }
                text.name x=(SOURCE) dx="-8" y="16" { "Source" }
                text x=(SOURCE) dx="-8" y="32" { (source) }
                text.name x=(RECEIVER) dx="26" y="16" text-anchor="end" { "Receiver" }
                text x=(RECEIVER) dx="26" y="32" text-anchor="end" { (receiver) }
                line.life x1=(SOURCE) x2=(SOURCE) y1=(HEAD - 4) y2=(end.map_or(height, level)) {}
                line.life x1=(RECEIVER) x2=(RECEIVER) y1=(HEAD - 4) y2=(height) {}
                @for (nth, rung) in rungs.iter().enumerate() {
                    @let y = level(nth);
                    @if nth > 0 { text y=(y + 2) { "+" (seconds(Some(between(rungs[nth - 1].time, rung.time)))) } }
                    @match rung.arrow {
                        Arrow::Out => line.packet x1=(SOURCE) x2=(RECEIVER) y1=(y - 3) y2=(y + 5) {},
                        Arrow::ForAnother => line.packet opacity="0.35" x1=(SOURCE) x2=(RECEIVER) y1=(y - 3) y2=(y + 5) {},
                        Arrow::Back => line.packet x1=(RECEIVER) x2=(SOURCE) y1=(y - 3) y2=(y + 5) {},
                        Arrow::Lost => line.lost x1=(SOURCE) x2="80%" y1=(y - 3) y2=(y + 4) {},
                        Arrow::End => line.end x1="21%" x2="27%" y1=(y) y2=(y) {},
                    }
                    @match rung.arrow {
                        Arrow::End => text.name.bad x="29%" y=(y + 4) { (rung.label) },
                        Arrow::Lost => text.name.bad x="57%" y=(y - 8) text-anchor="middle" { (rung.label) ", lost" },
                        Arrow::ForAnother => text x="57%" y=(y - 8) text-anchor="middle" { (rung.label) ", for another" },
                        _ => text.name x="57%" y=(y - 8) text-anchor="middle" { (rung.label) },
                    }
                }
            }
        }
    }
}

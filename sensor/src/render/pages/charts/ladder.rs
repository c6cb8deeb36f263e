//! A sequence diagram of one loss. Each packet is an arrow between the source and the receiver.

use std::net::SocketAddrV4;

use maud::{Markup, html};
use sensor_core::time::WallTime;

use crate::render::pages::widgets::duration;

const HEADER_HEIGHT: usize = 46;
const RUNG_HEIGHT: usize = 46;
const SOURCE_X: &str = "24%";
const RECEIVER_X: &str = "90%";

pub enum Arrow {
    ToReceiver,
    /// A packet from the source that never reached the receiver.
    Lost,
    ToSource,
    /// Not a packet. It marks the time at which the source exited.
    SourceExit,
    /// Not a packet. It stands for packets that were not kept.
    LeftOut,
}

pub struct Rung {
    pub time: WallTime,
    pub arrow: Arrow,
    /// It answers another receiver's NAK.
    pub for_another: bool,
    pub label: String,
    pub remark: String,
    pub frame: Option<u64>,
}

pub fn ladder(source: SocketAddrV4, receiver: SocketAddrV4, rungs: &[Rung]) -> Markup {
    let level = |nth: usize| HEADER_HEIGHT + RUNG_HEIGHT * nth + RUNG_HEIGHT * 2 / 3;
    let height = HEADER_HEIGHT + RUNG_HEIGHT * rungs.len() + RUNG_HEIGHT / 4;
    let end = rungs.iter().position(|rung| matches!(rung.arrow, Arrow::SourceExit));
    let labels: Vec<_> = rungs.iter().map(|rung| rung.label.as_str()).collect();
    html! {
        div.ladder {
            svg width="100%" height=(height) role="img" aria-label={ "In order: " (labels.join(", ")) } {
                text y="16" { "Since the" }
                text y="32" { "last step" }
                text.name x=(SOURCE_X) dx="-8" y="16" { "Source" }
                text x=(SOURCE_X) dx="-8" y="32" { (source) }
                text.name x=(RECEIVER_X) dx="26" y="16" text-anchor="end" { "Receiver" }
                text x=(RECEIVER_X) dx="26" y="32" text-anchor="end" { (receiver) }
                line.life x1=(SOURCE_X) x2=(SOURCE_X) y1=(HEADER_HEIGHT - 4) y2=(end.map_or(height, level)) {}
                line.life x1=(RECEIVER_X) x2=(RECEIVER_X) y1=(HEADER_HEIGHT - 4) y2=(height) {}
                @for (nth, rung) in rungs.iter().enumerate() {
                    @let y = level(nth);
                    @if nth > 0 && !matches!(rung.arrow, Arrow::LeftOut) {
                        text y=(y + 2) { "+" (duration(rung.time.since(rungs[nth - 1].time))) }
                    }
                    @let opacity = rung.for_another.then_some("0.4");
                    @match rung.arrow {
                        Arrow::ToReceiver => line.packet opacity=[opacity] x1=(SOURCE_X) x2=(RECEIVER_X) y1=(y - 3) y2=(y + 5) {},
                        Arrow::ToSource => line.packet x1=(RECEIVER_X) x2=(SOURCE_X) y1=(y - 3) y2=(y + 5) {},
                        Arrow::Lost => line.lost opacity=[opacity] x1=(SOURCE_X) x2="80%" y1=(y - 3) y2=(y + 4) {},
                        Arrow::SourceExit => line.end x1="21%" x2="27%" y1=(y) y2=(y) {},
                        Arrow::LeftOut => line.gap x1=(SOURCE_X) x2=(RECEIVER_X) y1=(y) y2=(y) {},
                    }
                    @let is_lost = matches!(rung.arrow, Arrow::Lost);
                    @match rung.arrow {
                        Arrow::SourceExit => text.name.bad x="29%" y=(y + 4) { (rung.label) },
                        Arrow::LeftOut => text x="57%" y=(y - 8) text-anchor="middle" { (rung.label) },
                        _ => text.name[!rung.for_another].bad[is_lost] x="57%" y=(y - 8) text-anchor="middle" {
                            (rung.label) @if rung.for_another { " for another" } @if is_lost { ", lost" }
                        },
                    }
                }
            }
        }
    }
}

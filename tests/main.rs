//! Tests that run the built binary. To add one, put `#[system_test]` on a function, with its needs
//! if it has any: `#[system_test(Root, IP)]`. If a need is not met, the test shows as ignored.

#[macro_use]
extern crate test_macros;

mod af_xdp;
mod analyze;
mod bounds;
mod daemon;
mod diagnosis;
mod diff;
mod forms;
mod ground_truth;
mod history;
mod live;
mod mirror;
mod monitoring;
mod names;
mod notify;
mod oncall;
mod package;
mod pages;
mod part;
mod past;
mod plant;
mod recorder;
mod score;
mod shards;
mod support;
mod text_limits;
mod trace;
mod um;

fn main() -> std::process::ExitCode {
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), support::trials()).exit_code()
}

//! Tests that drive the built binary. One that lacks root, a tool or the reference capture shows
//! as ignored, with the reason.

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
mod notify;
mod package;
mod pages;
mod recorder;
mod score;
mod support;
mod trace;
mod um;

fn main() -> std::process::ExitCode {
    let trials = [
        analyze::trials(),
        daemon::trials(),
        ground_truth::trials(),
        score::trials(),
        live::trials(),
        af_xdp::trials(),
        recorder::trials(),
        pages::trials(),
        diff::trials(),
        diagnosis::trials(),
        um::trials(),
        trace::trials(),
        forms::trials(),
        mirror::trials(),
        bounds::trials(),
        notify::trials(),
        history::trials(),
        monitoring::trials(),
        package::trials(),
    ];
    libtest_mimic::run(
        &libtest_mimic::Arguments::from_args(),
        trials.into_iter().flatten().collect(),
    )
    .exit_code()
}

//! Tests that drive the built binary. One that lacks root, a tool or the reference capture shows
//! as ignored, with the reason.

mod analyze;
mod daemon;
mod ground_truth;
mod live;
mod support;

fn main() -> std::process::ExitCode {
    let trials = [analyze::trials(), daemon::trials(), ground_truth::trials(), live::trials()];
    libtest_mimic::run(
        &libtest_mimic::Arguments::from_args(),
        trials.into_iter().flatten().collect(),
    )
    .exit_code()
}

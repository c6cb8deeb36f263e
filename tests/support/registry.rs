//! The list of all tests, which `inventory` collects from the modules when the program starts.

use libtest_mimic::{Completion, Trial};

use super::needs::{Need, is_guest};

/// Makes some tests. `#[system_test]` registers one test this way. A module registers a table of
/// cases with `inventory::submit!(Tests(function))`.
pub struct Tests(pub fn() -> Vec<Test>);

inventory::collect!(Tests);

pub struct Test {
    needs: Vec<Need>,
    trial: Trial,
}

impl Test {
    /// `module` is the caller's `module_path!()`. The test fails if `body` panics.
    pub fn new(
        module: &str,
        name: &str,
        needs: &[Need],
        body: impl FnOnce() + Send + 'static,
    ) -> Test {
        let name = format!("{}::{name}", module.trim_start_matches("system::"));
        let unmet = needs.iter().find_map(|need| need.unmet());
        let trial = Trial::ignorable_test(name, move || {
            if let Some(reason) = unmet {
                return Ok(Completion::ignored_with(reason));
            }
            body();
            Ok(Completion::Completed)
        });
        Test { needs: needs.to_vec(), trial }
    }
}

fn all() -> impl Iterator<Item = Test> {
    inventory::iter::<Tests>().flat_map(|tests| tests.0())
}

/// The tests for this machine, sorted by name.
pub fn trials() -> Vec<Trial> {
    let other_machine = if is_guest() { Need::Host } else { Need::Guest };
    let tests = all().filter(|test| !test.needs.contains(&other_machine));
    let mut trials: Vec<_> = tests.map(|test| test.trial).collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    trials
}

pub fn guest_test_count() -> usize {
    all().filter(|test| test.needs.contains(&Need::Guest)).count()
}

//! What a test needs from the machine.

use std::path::PathBuf;

use libtest_mimic::{Completion, Trial};

/// Names the folder that holds `test.pcap` and its companions.
const REFERENCE_VARIABLE: &str = "LBT_REFERENCE_DIR";

#[derive(Clone, Copy)]
pub enum Need {
    Root,
    Tool(&'static str),
    Reference,
}

impl Need {
    fn lack(self) -> Option<String> {
        match self {
            Need::Root => (!nix::unistd::geteuid().is_root()).then(|| "needs root".to_owned()),
            Need::Tool(name) => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                let found = std::env::split_paths(&path).any(|dir| dir.join(name).is_file());
                (!found).then(|| format!("needs {name} on the PATH"))
            }
            Need::Reference => (!reference_file("test.pcap").is_file())
                .then(|| format!("needs the reference capture's folder in {REFERENCE_VARIABLE}")),
        }
    }
}

/// Whether this is the QEMU guest, where a fault in the kernel ends nothing else.
pub fn is_guest() -> bool {
    std::env::var_os("LBT_DISPOSABLE_KERNEL").is_some()
}

pub fn reference_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(REFERENCE_VARIABLE).unwrap_or_default()).join(name)
}

/// A test that fails by panicking, and is ignored, with the reason, where a need is not met.
pub fn trial(
    name: impl Into<String>,
    needs: &[Need],
    test: impl FnOnce() + Send + 'static,
) -> Trial {
    let lack = needs.iter().find_map(|need| need.lack());
    Trial::ignorable_test(name, move || {
        Ok(match lack {
            Some(reason) => Completion::ignored_with(reason),
            None => {
                test();
                Completion::Completed
            }
        })
    })
}

/// `trials![function: [needs], ...]` names each test after its module and function.
macro_rules! trials {
    ($($test:ident: [$($need:expr),*]),* $(,)?) => {
        vec![$($crate::support::needs::trial(
            format!("{}::{}", module_path!().trim_start_matches("system::"), stringify!($test)),
            &[$($need),*],
            $test,
        )),*]
    };
}
pub(crate) use trials;

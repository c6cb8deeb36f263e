//! Builds the packages from the binary under test, and checks what they install.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::User;

use super::ONE_SECOND;
use crate::support::*;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const UNIT: &str = "/lib/systemd/system/lbt-sensor.service";
const CONFIG_FILES: [&str; 2] =
    ["/etc/lbt-sensor/lbt-sensor.env", "/etc/lbt-sensor/lbt-sensor.toml"];

fn package(format: &str, out: &Path) -> PathBuf {
    let task = ["xtask", "package", "--binary", BINARY, "--format", format, "--out"];
    stdout(Command::new("cargo").current_dir(WORKSPACE).args(task).arg(out)).trim().into()
}

#[track_caller]
fn shell(script: &str) -> String {
    stdout(Command::new("sh").args(["-ec", script]))
}

/// Mounts overlays on the system's folders, for this thread and its children. They can then install
/// a package without changing the host, and they see no systemd.
fn isolate_from_host() {
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    shell(
        "mount --make-rprivate /
        mount -t tmpfs tmpfs /run
        for top in etc usr var lib; do
            [ ! -L /$top ] || continue
            mkdir /run/$top.upper /run/$top.work
            mount -t overlay -o lowerdir=/$top,upperdir=/run/$top.upper,workdir=/run/$top.work \
                overlay /$top
        done",
    );
}

#[track_caller]
fn setting<'a>(unit: &'a str, key: &str) -> &'a str {
    unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).expect(key)
}

/// The unit's command, with the user, capabilities and state folder that systemd would give it.
fn unit_command(unit: &str) -> Command {
    let capabilities = |key| {
        let names = setting(unit, key).to_lowercase().replace("cap_", "+");
        format!("-all,{}", names.replace(' ', ","))
    };
    let [user, group, state] = ["User", "Group", "StateDirectory"].map(|key| setting(unit, key));
    shell(&format!("install -d -o {user} -g {group} /var/lib/{state}"));
    let [environment, start] = ["EnvironmentFile", "ExecStart"].map(|key| setting(unit, key));
    let mut command = Command::new("setpriv");
    command
        .args(["--reuid", user, "--regid", group, "--clear-groups", "--no-new-privs"])
        .args(["--bounding-set", &capabilities("CapabilityBoundingSet")])
        .args(["--inh-caps", &capabilities("AmbientCapabilities")])
        .args(["--ambient-caps", &capabilities("AmbientCapabilities")])
        .args(["sh", "-c", &format!(". {environment}; exec {start} \"$@\""), "sh"]);
    command
}

#[system_test(Root, Tool("cargo"), Tool("dpkg"), IP, Tool("setpriv"), Tool("systemd-analyze"))]
fn the_deb_installs_and_senses_with_the_units_privileges() {
    let out = tempfile::tempdir().unwrap();
    let deb = package("deb", out.path());
    // Container images tell dpkg to leave manuals out.
    let install = format!("dpkg --no-triggers --path-include='*' --install '{}'", deb.display());
    let simulated = Simulated::from_flags(ONE_SECOND);
    let (frames, truth) = (simulated.frames(), simulated.truth());
    with_mirror(|switch| {
        isolate_from_host();
        shell(&install);
        assert_eq!(shell("dpkg --verify lbt-sensor"), "");
        assert_eq!(shell(&format!("systemd-analyze verify --man=no {UNIT} 2>&1")), "");
        shell(&format!("systemd-analyze security --offline=true --threshold=25 {UNIT}"));

        // The operator's settings outlive an upgrade.
        shell(&format!("sed -i 's/^INTERFACE=/&{MIRROR}/' {}", CONFIG_FILES[0]));
        shell(&format!("echo '# ours' >> {}", CONFIG_FILES[1]));
        shell(&install);
        assert!(fs::read_to_string(CONFIG_FILES[1]).unwrap().ends_with("# ours\n"));

        let unit = fs::read_to_string(UNIT).unwrap();
        let daemon = Daemon::start(&mut unit_command(&unit)).ready();
        let process = format!("/proc/{}", daemon.pid());
        let uid = User::from_name("lbt-sensor").unwrap().unwrap().uid;
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        assert!(!uid.is_root() && status.contains(&format!("Uid:\t{uid}\t{uid}\t")), "{status}");
        assert!(status.contains("CapPrm:\t0000000000000000"), "{status}");
        assert_eq!(fs::read_link(process + "/exe").unwrap(), Path::new("/usr/bin/lbt-sensor"));
        assert!(!details(MIRROR)["xdp"].is_null());

        switch.replay(&frames);
        let report = eventually("every frame", || {
            Some(daemon.report()).filter(|it| it["capture"]["frames"] == truth["frames"])
        });
        let (found, expected) = (&report["sessions"][0], &truth["sessions"][0]);
        for count in ["/source", "/data/originals", "/data/retransmissions", "/naks/packets"] {
            assert_eq!(found.pointer(count).unwrap(), expected.pointer(count).unwrap(), "{count}");
        }
        let receivers = list(&expected["receivers"]);
        let lost: u64 = receivers.iter().map(|it| it["lost"].as_u64().unwrap()).sum();
        assert!(lost > 0 && found["lost"] == lost, "{} of {lost} losses", found["lost"]);

        drop(daemon);
        shell("dpkg --no-triggers --purge lbt-sensor");
        assert_eq!(
            shell("find /etc /usr/bin /usr/share/doc /var/lib -maxdepth 1 -name lbt-sensor"),
            ""
        );
    });
}

#[system_test(Tool("cargo"), Tool("rpmbuild"))]
fn the_rpm_has_the_right_files() {
    let out = tempfile::tempdir().unwrap();
    let rpm = package("rpm", out.path());
    let query = |options: &[&str]| {
        stdout(
            Command::new("rpm").arg("--dbpath").arg(out.path()).arg("-qp").args(options).arg(&rpm),
        )
    };
    let form = "[%{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags} %{FILENAMES}\n]";
    let listing = query(&["--queryformat", form]);
    let files: BTreeSet<&str> = listing.lines().collect();
    // rpm's flags: c is a config file, n is noreplace, and d is documentation.
    for expected in [
        "-rwxr-xr-x root  /usr/bin/lbt-sensor",
        "-rw-r--r-- root cn /etc/lbt-sensor/lbt-sensor.env",
        "-rw-r--r-- root cn /etc/lbt-sensor/lbt-sensor.toml",
        "-rw-r--r-- root  /usr/lib/systemd/system/lbt-sensor.service",
        "-rw-r--r-- root  /usr/share/bash-completion/completions/lbt-sensor",
        "-rw-r--r-- root  /usr/share/fish/vendor_completions.d/lbt-sensor.fish",
        "-rw-r--r-- root  /usr/share/zsh/site-functions/_lbt-sensor",
        "-rw-r--r-- root  /usr/share/lbt-sensor/lbt-sensor.toml",
        "-rw-r--r-- root d /usr/share/doc/lbt-sensor/LICENSE-MIT",
        "-rw-r--r-- root d /usr/share/doc/lbt-sensor/docs/capture.md",
        "-rw-r--r-- root d /usr/share/man/man1/lbt-sensor.1.gz",
    ] {
        assert!(files.contains(expected), "no {expected} in\n{listing}");
    }
    // Owning a shared folder would conflict with the package that does.
    assert!(files.iter().all(|file| file.contains("lbt-sensor")), "{listing}");
    assert_eq!(
        query(&["--queryformat", "%{VERSION}"]),
        env!("CARGO_PKG_VERSION").replace('-', "~")
    );
    assert!(query(&["--queryformat", "%{PREIN}"]).contains("useradd --system"));
}

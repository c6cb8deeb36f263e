//! The man page and the completions, read by the programs that they are for.

use std::process::Command;

use tempfile::NamedTempFile;

use crate::support::*;

fn generated(what: &str) -> NamedTempFile {
    temp_file(stdout(sensor().args(["generate", what])))
}

#[system_test(Tool("groff"))]
fn the_man_page_has_every_command_and_option() {
    let page = generated("man");
    let plain = ["-k", "-man", "-Tascii", "-P-cbou", "-rLL=500n", "-rHY=0", "-wall"];
    let output = Command::new("groff").args(plain).arg(page.path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let text = String::from_utf8(output.stdout).unwrap();
    for command in ["run", "analyze", "demo", "simulate", "doctor", "check-config", "inventory"] {
        let heading = format!("\n{} COMMAND\n", command.to_uppercase());
        let section = text.split_once(&heading).expect(command).1.split(" COMMAND\n").next();
        let help = stdout(sensor().args([command, "-h"]));
        for option in help.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(section.unwrap().contains(option), "{command} {option}");
        }
    }
}

#[system_test(Tool("bash"))]
fn bash_completes_an_option() {
    let script = r#"source "$0"; COMP_WORDS=(lbt-sensor doctor --int); COMP_CWORD=2
        "$(complete -p lbt-sensor | grep -o '_lbt[^ ]*')" lbt-sensor --int doctor
        echo "${COMPREPLY[@]}""#;
    let offered = stdout(Command::new("bash").args(["-c", script]).arg(generated("bash").path()));
    assert_eq!(offered, "--interface\n");
}

#[system_test(Tool("fish"))]
fn fish_completes_an_option() {
    let script = "source $argv[1]; complete -C 'lbt-sensor doctor --int'";
    let file = generated("fish");
    let offered = stdout(Command::new("fish").args(["--no-config", "-c", script]).arg(file.path()));
    assert!(offered.starts_with("--interface\t"), "{offered}");
}

#[system_test(Tool("zsh"))]
fn zsh_reads_its_completions() {
    let file = generated("zsh");
    stdout(Command::new("zsh").arg("-n").arg(file.path()));
    assert!(std::fs::read_to_string(&file).unwrap().starts_with("#compdef lbt-sensor\n"));
}

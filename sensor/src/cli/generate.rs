//! `generate`: the man page and shell completions, from the definition that `--help` uses.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;
use super::console::ignore_closed_pipe;

const MAN_PAGE_END: &str = r#".SH "EXIT STATUS"
0 if the job was done, whatever it found; 2 if it could not be; 1 where an option asks for it.
.SH FILES
.TP
/etc/lbt\-sensor/lbt\-sensor.env
The interface that the packaged service watches.
.TP
/etc/lbt\-sensor/lbt\-sensor.toml
Its thresholds and alert targets.
.TP
/var/lib/lbt\-sensor
Its history.
.SH "SEE ALSO"
The manual, from /usr/share/doc/lbt\-sensor/README.md on.
"#;

#[derive(clap::Args)]
pub struct Args {
    /// What to write to standard output
    what: Document,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Document {
    /// The man page, in roff
    Man,
    /// Completions for bash
    Bash,
    /// Completions for zsh
    Zsh,
    /// Completions for fish
    Fish,
}

pub fn run(args: Args) -> Result<()> {
    let document = match args.what {
        Document::Man => man_page()?,
        // clap_complete encodes the hyphen in "lbt-sensor" in two ways, which breaks its script.
        Document::Bash => completions(Shell::Bash)?.replace("lbt__subcmd__sensor", "lbt__sensor"),
        Document::Zsh => completions(Shell::Zsh)?,
        Document::Fish => completions(Shell::Fish)?,
    };
    let written = io::stdout().write_all(document.as_bytes());
    ignore_closed_pipe(written, ()).context("cannot write to standard output")
}

fn completions(shell: Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    Ok(String::from_utf8(script)?)
}

/// One page with a section for each command, where clap_mangen would refer to a page for each.
fn man_page() -> Result<String> {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let man = Man::new(program.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for command in program.get_subcommands() {
        page += &man_section(command)?;
    }
    Ok(page + MAN_PAGE_END)
}

fn man_section(command: &Command) -> Result<String> {
    let man = Man::new(command.clone());
    let mut parts = Vec::new();
    man.render_synopsis_section(&mut parts)?;
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    let mut section = format!(".SH \"{} COMMAND\"\n", command.get_name().to_uppercase());
    for line in String::from_utf8(parts)?.lines() {
        match line.strip_prefix(".SH ") {
            Some("SYNOPSIS" | "OPTIONS") => continue,
            Some("DESCRIPTION") => section += ".PP",
            Some(heading) => section += &format!(".SS {heading}"),
            None => section += line,
        }
        section.push('\n');
    }
    Ok(section)
}

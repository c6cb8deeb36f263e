//! Lays out the list of problems that leads the report.

use sensor_core::report::Problem;
use sensor_core::words::counted;

use super::layout::wrap;

const LABEL_COLUMNS: usize = 10;
const REMEDY_COLUMNS: usize = 4;

fn summary_lines(problem: &Problem) -> Vec<String> {
    wrap(&format!("{:LABEL_COLUMNS$}", problem.severity.name().to_uppercase()), &problem.summary)
}

fn detail_lines(problem: &Problem) -> Vec<String> {
    problem.detail.iter().flat_map(|text| wrap(&" ".repeat(LABEL_COLUMNS), text)).collect()
}

/// Each line of a long comment keeps its `#`, so that it can still be pasted.
fn remedy_lines(remedy: &str) -> Vec<String> {
    let margin = " ".repeat(REMEDY_COLUMNS);
    let lines = remedy.lines().flat_map(|line| match line.strip_prefix("# ") {
        Some(comment) => {
            let label = format!("{margin}# ");
            let lines = wrap(&label, comment).into_iter();
            lines.map(|line| label.clone() + &line[label.len()..]).collect()
        }
        None => wrap(&margin, line),
    });
    lines.collect()
}

/// At most `room` lines: first as many headlines as fit, then the details of the gravest, then
/// the remedies, then the other details.
pub fn lines(problems: &[Problem], room: usize) -> Vec<String> {
    let mut spare = room - 1;
    let mut fits = |lines: &Vec<String>| {
        spare.checked_sub(lines.len()).inspect(|&left| spare = left).is_some()
    };
    let mut shown: Vec<_> = problems.iter().map(summary_lines).take_while(&mut fits).collect();
    let mut if_it_fits = |lines: Vec<String>| if fits(&lines) { lines } else { Vec::new() };
    let listed = &problems[..shown.len()];
    let mut first_details = listed.first().map(|problem| if_it_fits(detail_lines(problem)));
    let remedies: Vec<_> = listed.iter().map(|it| if_it_fits(remedy_lines(&it.remedy))).collect();
    for ((lines, problem), remedy) in shown.iter_mut().zip(listed).zip(remedies) {
        lines.extend(first_details.take().unwrap_or_else(|| if_it_fits(detail_lines(problem))));
        lines.extend(remedy);
    }
    let omitted = (problems.len() - shown.len()) as u64;
    let mut lines = shown.concat();
    if omitted > 0 {
        lines.push(format!("... and {}; --json has everything.", counted(omitted, "more problem")));
    }
    lines
}

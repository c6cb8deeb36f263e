//! Fitting paragraphs and tables to the width of the screen.

pub const SCREEN_COLUMNS: usize = 100;

/// `text` in lines that follow `label` and hang under its end. Control characters count as spaces,
/// so that no text from outside can drive the terminal.
pub fn wrap(label: &str, text: &str) -> Vec<String> {
    let width = SCREEN_COLUMNS - label.len();
    let mut lines: Vec<Vec<char>> = Vec::new();
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()) {
        for piece in word.chars().collect::<Vec<_>>().chunks(width) {
            match lines.last_mut() {
                Some(line) if line.len() + piece.len() < width => {
                    line.extend([' '].iter().chain(piece))
                }
                _ => lines.push(piece.to_vec()),
            }
        }
    }
    let indent = " ".repeat(label.len());
    let margins = std::iter::once(label).chain(std::iter::repeat(indent.as_str()));
    margins.zip(lines).map(|(margin, line)| margin.chars().chain(line).collect()).collect()
}

/// The heading first, then the cells, all padded to one width.
pub struct Column(Vec<String>);

impl Column {
    pub fn text(heading: &str, cells: impl Iterator<Item = String>) -> Column {
        let cells: Vec<String> = std::iter::once(heading.to_owned()).chain(cells).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or_default();
        Column(cells.iter().map(|cell| format!("{cell:<width$}")).collect())
    }

    /// Aligned to the right.
    pub fn figures(heading: &str, cells: impl Iterator<Item = String>) -> Column {
        let right = |cell: &String| format!("{:>1$}", cell.trim_end(), cell.len());
        Column(Column::text(heading, cells).0.iter().map(right).collect())
    }
}

/// The width of the table's lines.
pub fn width(columns: &[Column]) -> usize {
    table(columns).first().map_or(0, |headings| headings.len())
}

pub fn table(columns: &[Column]) -> Vec<String> {
    let rows = columns.first().map_or(0, |column| column.0.len());
    let line = |row: usize| {
        columns.iter().map(|column| column.0[row].as_str()).collect::<Vec<_>>().join("  ")
    };
    (0..rows).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        assert_eq!(wrap("> ", "a\x1b[2J\r\nb\u{9b}c"), ["> a [2J b c"]);
    }

    #[test]
    fn a_word_longer_than_the_screen_is_split() {
        let lines = wrap("> ", &format!("a {}", "x".repeat(100)));
        assert_eq!(lines, ["> a".to_owned(), format!("  {}", "x".repeat(98)), "  xx".to_owned()]);
    }
}

//! Reads NIST's `.dat` files, however their lines are indented or end.

use anyhow::{Context, Result, bail, ensure};
use gradstack::prelude::*;

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub name: String,
    pub starts: [Tensor; 2],
    pub parameters: Tensor,
    pub standard_errors: Tensor,
    /// The response and then the predictors, a row each.
    pub data: Tensor,
}

/// A line that is not blank, without its margins.
#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    text: &'a str,
}

impl<'a> Line<'a> {
    /// What follows `label` and its colon, if the line starts so, in any case and spacing.
    fn after(self, label: &str) -> Option<Self> {
        let (start, text) = self.text.split_once(':')?;
        let is_label = start.split_whitespace().collect::<Vec<_>>().join(" ").eq_ignore_ascii_case(label);
        is_label.then_some(Self { text, ..self })
    }

    /// The number and the values of a line such as `b2 = 1 2 3 4`.
    fn parameter(self) -> Option<(usize, Self)> {
        let (name, text) = self.text.split_once('=')?;
        Some((name.trim_end().strip_prefix(['b', 'B'])?.parse().ok()?, Self { text, ..self }))
    }

    fn words(self) -> impl Iterator<Item = &'a str> {
        self.text.split_whitespace()
    }

    fn numbers(self, count: usize) -> Result<Vec<f64>> {
        let number = |word: &str| {
            let finite = word.parse().ok().filter(|value: &f64| value.is_finite());
            finite.with_context(|| format!("line {}: {word:?} is not a number such as 1.5 or 2E-3", self.number))
        };
        let numbers = self.words().map(number).collect::<Result<Vec<_>>>()?;
        ensure!(numbers.len() == count, "line {}: expected {count} numbers, but found {}", self.number, numbers.len());
        Ok(numbers)
    }
}

/// The columns of a table of numbers, as the rows of a tensor.
fn columns(lines: &[Line], width: usize) -> Result<Tensor> {
    let rows = lines.iter().map(|line| line.numbers(width)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_vec(rows.concat(), [rows.len(), width])?.t())
}

impl Problem {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.contains('\0'), "it is not UTF-8 or ASCII text; save it as UTF-8");
        // A byte order mark may begin a file, and Ctrl-Z end it.
        let is_margin = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}');
        let texts = text.split("\r\n").flat_map(|part| part.split(['\r', '\n']));
        let lines = (1..).zip(texts).map(|(number, text)| Line { number, text: text.trim_matches(is_margin) });
        let lines: Vec<_> = lines.filter(|line| !line.text.is_empty()).collect();

        let field = |label| lines.iter().find_map(|line| line.after(label));
        let name = field("Dataset Name").and_then(|line| line.words().next()).context("it has no `Dataset Name:`")?;
        let heading = lines.iter().rposition(|line| line.after("Data").is_some()).context("it has no `Data:`")?;
        let (header, rows) = (&lines[..heading], &lines[heading + 1..]);

        let mut table = Vec::new();
        for (index, line) in header.iter().filter_map(|line| line.parameter()) {
            ensure!(
                index == table.len() + 1,
                "line {}: expected b{}, but found b{index}",
                line.number,
                table.len() + 1
            );
            table.push(line);
        }
        ensure!(!table.is_empty(), "it has no parameter, such as `b1 = ..`, before line {}", lines[heading].number);
        let Ok([far, near, parameters, standard_errors]) = <[_; 4]>::try_from(columns(&table, 4)?.unbind(0)) else {
            bail!("a parameter needs four values");
        };

        let width = lines[heading].after("Data").map_or(0, |names| names.words().count());
        ensure!(
            width > 1 && !rows.is_empty(),
            "line {}: expected `Data: y x`, and rows below it",
            lines[heading].number
        );
        let data = columns(rows, width)?;
        if let Some(line) = field("Number of Observations") {
            let (stated, found) = (line.numbers(1)?[0], rows.len());
            ensure!(stated == found as f64, "line {}: it promises {stated} observations, but has {found}", line.number);
        }
        Ok(Self { name: name.into(), starts: [far, near], parameters, standard_errors, data })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "Dataset Name:  DanWood  (DanWood.dat)\n\nData:  1 Response\n  b1 = 1 0.7 7.7E-01 0.02\n  \
        b2 = 5 4 3.9 0.05\nNumber of Observations: 2\nData:  y  x\n  2.1E0  1.3\n  3.4E0  1.5\n";

    #[test]
    fn indentation_and_line_ends_do_not_matter() -> Result<()> {
        let clean = Problem::parse(CLEAN)?;
        assert_eq!((&clean.starts[1], &clean.data), (&tensor![0.7, 4.0], &tensor![[2.1, 3.4], [1.3, 1.5]]));
        let changes = [("\n", "\r\n"), ("\n", "\r"), ("\n  ", "\n"), ("\n", " \n\n\t"), (" ", "\t"), (" = ", "=")];
        for text in changes.map(|(old, new)| CLEAN.replace(old, new)) {
            assert_eq!(Problem::parse(&text)?, clean, "{text:?}");
        }
        assert_eq!(Problem::parse(&format!("\u{feff}{}\u{1a}", CLEAN.trim_end()))?, clean);
        Ok(())
    }

    #[test]
    fn a_line_that_cannot_be_read_is_named() {
        for (old, new, message) in [
            ("3.4E0", "3,4E0", "line 9: \"3,4E0\" is not a number"),
            ("  1.3", "", "line 8: expected 2 numbers, but found 1"),
            (" 0.05", "", "line 5: expected 4 numbers, but found 3"),
            ("b2", "b3", "line 5: expected b2"),
            ("  3.4E0  1.5\n", "", "line 6: it promises 2 observations, but has 1"),
        ] {
            let error = Problem::parse(&CLEAN.replace(old, new).replace('\n', "\r\n")).unwrap_err();
            assert!(error.to_string().starts_with(message), "{error}");
        }
    }
}

//! Columns of text.

use std::io::{self, Write};

/// A column of numbers is aligned to the right.
pub fn print<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let columns: [_; N] = std::array::from_fn(|column| {
        let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        (width, rows[1..].iter().all(|row| row[column].parse::<f64>().is_ok()))
    });
    rows.iter().try_for_each(|row| {
        let pad = |(cell, (width, numeric))| if numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") };
        writeln!(out, "{}", row.iter().zip(columns).map(pad).collect::<Vec<_>>().join("  ").trim_end())
    })
}

//! Columns of text.

use std::io::{self, Write};

/// A column of numbers is aligned to the right.
pub fn print<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let columns: [Column; N] = std::array::from_fn(|index| Column {
        width: rows.iter().map(|row| row[index].chars().count()).max().unwrap_or(0),
        is_numeric: rows[1..].iter().all(|row| row[index].parse::<f64>().is_ok()),
    });
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&columns).map(|(cell, column)| column.pad(cell)).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

struct Column {
    width: usize,
    is_numeric: bool,
}

impl Column {
    fn pad(&self, cell: &str) -> String {
        let width = self.width;
        if self.is_numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") }
    }
}

//! Recorded arrivals: a CSV file with `offset_s` for each request, or `offset_s,requests` for each bin.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};

use super::Arrivals;

const OFFSET: &str = "offset_s";
const REQUESTS: &str = "requests";
const LONGEST_SECONDS: f64 = 3650.0 * 86_400.0;
const DELIMITERS: [char; 4] = [';', '\t', ',', '|'];

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    rows: Vec<Row>,
    /// The width of a bin in seconds, or zero for exact arrivals.
    width: f64,
}

/// A bin, or one exact arrival.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    /// Seconds from the first row.
    offset: f64,
    requests: u64,
}

impl Trace {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} (a trace is a CSV file in UTF-8)", path.display()))?;
        Self::parse(&text).map_err(|error| anyhow!("{}:{error:#}", path.display()))
    }

    /// An error starts with its line number.
    fn parse(text: &str) -> anyhow::Result<Self> {
        let line_break = if text.contains('\n') { '\n' } else { '\r' };
        let lines: Vec<_> = text.split_terminator(line_break).collect();
        let header = Header::find(&lines)?;
        let mut rows = header.read_rows(&lines[header.line as usize..])?;
        rows.sort_by(|a, b| a.offset.total_cmp(&b.offset));
        let Some(&first) = rows.first() else {
            bail!("{}: there are no rows below the header; add some", header.line);
        };
        for row in &mut rows {
            row.offset -= first.offset;
        }
        ensure!(
            rows.last().is_some_and(|last| last.offset <= LONGEST_SECONDS),
            "{}: the trace spans over ten years; give {OFFSET} in seconds",
            header.line
        );
        let mut width = 0.0;
        if header.count_column.is_some() {
            // Empty bins may be left out, so the width is the smallest step.
            width = rows.windows(2).map(|pair| pair[1].offset - pair[0].offset).reduce(f64::min).unwrap_or(1.0);
        }
        Ok(Self { rows, width })
    }

    /// A bin's requests are spread through it at random. A `speed` of 2 takes half the time.
    pub fn arrivals(self, speed: f64, seed: u64) -> Arrivals {
        let Self { rows, width } = self;
        let mut random = fastrand::Rng::with_seed(seed);
        let last_offset = rows.last().map_or(0.0, |row| row.offset);
        let span = Duration::from_secs_f64((last_offset + width) / speed);
        let times = rows.into_iter().flat_map(move |row| {
            let fractions = sorted_fractions(row.requests, random.fork());
            fractions.map(move |fraction| Duration::from_secs_f64((row.offset + width * fraction) / speed))
        });
        Arrivals { times: Box::new(times), span }
    }
}

/// Uniform values from 0 to 1 in rising order, with none stored: the least of n, then of the n - 1 above it, and so on.
fn sorted_fractions(count: u64, mut random: fastrand::Rng) -> impl Iterator<Item = f64> {
    let mut share_left = 1.0;
    (1..=count).rev().map(move |left| {
        share_left *= random.f64().powf(1.0 / left as f64);
        1.0 - share_left
    })
}

/// The line that names the columns.
struct Header {
    /// The line's number, from 1.
    line: u64,
    delimiter: char,
    columns: usize,
    offset_column: usize,
    count_column: Option<usize>,
}

impl Header {
    /// The header is searched for, since a spreadsheet may have a title above it.
    fn find(lines: &[&str]) -> anyhow::Result<Self> {
        let Some(index) = lines.iter().position(|line| line.split(DELIMITERS).any(|cell| is_named(cell, OFFSET)))
        else {
            bail!("1: no header names a column `{OFFSET}`; start the file with `{OFFSET}` or `{OFFSET},{REQUESTS}`");
        };
        let text = lines[index];
        let line = index as u64 + 1;
        // With one column there is no delimiter, and a comma is a decimal mark.
        let delimiter = DELIMITERS.into_iter().find(|delimiter| text.contains(*delimiter)).unwrap_or(';');
        let names: Vec<_> = text.split(delimiter).collect();
        let column = |name| names.iter().position(|cell| is_named(cell, name));
        let count_column = column(REQUESTS);
        if count_column.is_none()
            && let Some(other) = names.iter().find(|cell| is_named(cell, "request") || is_named(cell, "count"))
        {
            bail!("{line}: column `{}` looks like a count; name it `{REQUESTS}`, or remove it", other.trim());
        }
        Ok(Self { line, delimiter, columns: names.len(), offset_column: column(OFFSET).unwrap_or(0), count_column })
    }

    /// Reads the lines below the header.
    fn read_rows(&self, lines: &[&str]) -> anyhow::Result<Vec<Row>> {
        // The added space makes an empty line a record, which keeps the reader's line numbers true.
        let body: String = lines.iter().flat_map(|line| [line.trim_end_matches('\r'), " \n"]).collect();
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.delimiter as u8)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(body.as_bytes());
        let mut rows: Vec<Row> = Vec::new();
        let mut marks = DecimalMarks::default();
        for record in reader.records() {
            let record = record?;
            let line = self.line + record.position().map_or(0, csv::Position::line);
            let cell = |column| record.get(column).unwrap_or_default();
            let repeats_header = is_named(cell(self.offset_column), OFFSET);
            if repeats_header || record.iter().all(str::is_empty) {
                continue;
            }
            ensure!(
                record.iter().skip(self.columns).all(str::is_empty),
                "{line}: more cells than the header has; write numbers with a decimal point and no grouping"
            );
            let offset = marks.number(cell(self.offset_column), line)?;
            let mut requests = 1;
            if let Some(column) = self.count_column {
                ensure!(
                    rows.last().is_none_or(|last| offset > last.offset),
                    "{line}: this bin does not start after the one before; sort the rows by {OFFSET}, with each once"
                );
                requests = count(cell(column), line)?;
            }
            rows.push(Row { offset, requests });
        }
        marks.check()?;
        Ok(rows)
    }
}

/// Quotes, case, and a space in place of an underscore make no difference.
fn is_named(cell: &str, name: &str) -> bool {
    cell.trim_matches(|c: char| !c.is_alphanumeric()).replace(' ', "_").eq_ignore_ascii_case(name)
}

fn count(cell: &str, line: u64) -> anyhow::Result<u64> {
    // `3.0` is three, but `3.000` may be three thousand.
    let (whole, fraction) = cell.split_once(['.', ',']).unwrap_or((cell, ""));
    let is_whole = fraction.len() != 3 && fraction.bytes().all(|digit| digit == b'0');
    match whole.parse() {
        Ok(count) if is_whole => Ok(count),
        _ => bail!("{line}: {REQUESTS} cannot be `{cell}`; give a whole number, with no grouping"),
    }
}

/// The first line on which each mark was seen. `1,234` is a decimal only if other rows show it to be.
#[derive(Default)]
struct DecimalMarks {
    point: Option<u64>,
    comma: Option<u64>,
    comma_is_decimal: bool,
}

impl DecimalMarks {
    fn number(&mut self, cell: &str, line: u64) -> anyhow::Result<f64> {
        if let Some((whole, fraction)) = cell.split_once(',') {
            self.comma.get_or_insert(line);
            if fraction.len() != 3 || whole == "0" {
                self.comma_is_decimal = true;
            }
        } else if cell.contains('.') {
            self.point.get_or_insert(line);
        }
        match cell.replace(',', ".").parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
            _ => bail!("{line}: {OFFSET} cannot be `{cell}`; give seconds, such as 12.5, with no unit or grouping"),
        }
    }

    fn check(&self) -> anyhow::Result<()> {
        match self.comma {
            Some(line) if self.point.is_some() || !self.comma_is_decimal => {
                bail!(
                    "{line}: this comma could group thousands or mark decimals; save numbers with a decimal point and no grouping"
                )
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(text: &str, speed: f64) -> Vec<u128> {
        Trace::parse(text).unwrap().arrivals(speed, 1).times.map(|time| time.as_millis()).collect()
    }

    #[test]
    fn exact_arrivals_are_replayed_from_the_first_at_any_speed() {
        assert_eq!(millis("offset_s\n10\n14\n11.5\n", 2.0), [0, 750, 2000]);
    }

    #[test]
    fn binned_arrivals_fall_in_order_within_their_bins() {
        let times = millis("offset_s,requests\n0,1000\n60,0\n180,3\n", 1.0);
        let within = |range: std::ops::Range<u128>| times.iter().filter(|time| range.contains(time)).count();
        assert!(times.is_sorted());
        assert!((450..550).contains(&within(0..30_000)));
        assert_eq!(within(0..60_000), 1000);
        assert_eq!(within(180_000..240_000), 3);
        assert_eq!(times.len(), 1003);
    }

    #[test]
    fn spreadsheets_read_the_same_as_clean_files() {
        let clean = Trace::parse("offset_s,requests\n0,2\n0.5,3\n").unwrap();
        for saved in [
            "\u{feff}offset_s,requests\r\n0,2\r\n0.5,3\r\n,\r\n",
            "My trace;;\n\nRequests;Offset_S;note\n2;0;\"a;b\"\n\n3,0;0,5;\n",
            "\"offset_s\"\t\"requests\"\r\"0\"\t 2\r5E-1\t3",
            "offset_s,requests,\n\"0,0\",2,\n\"0,5\",3,\n",
        ] {
            assert_eq!(Trace::parse(saved).unwrap(), clean, "{saved:?}");
        }
        assert_eq!(millis("offset_s\n0,25\n1,250\n", 1.0), [0, 1000]);
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        for (text, message) in [
            ("0\n1\n", "1: no header"),
            ("offset_s\n", "1: there are no rows"),
            ("offset_s\n1\n\nsoon\n", "4: offset_s cannot be `soon`"),
            ("offset_s\n900\n1,200\n", "3: this comma could"),
            ("offset_s,requests\n0,1,5\n", "2: more cells"),
            ("offset_s;requests\n0;1.000\n", "2: requests cannot be"),
            ("offset_s,requests\n60,1\n0,1\n", "3: this bin"),
            ("offset_s,count\n0,5\n", "1: column `count`"),
        ] {
            let error = Trace::parse(text).unwrap_err().to_string();
            assert!(error.starts_with(message), "{text:?}: {error}");
        }
    }
}

//! Recorded arrivals: a CSV file with `offset_s` for each request, or `offset_s,requests` for each bin.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};

use super::Arrivals;

const OFFSET: &str = "offset_s";
const REQUESTS: &str = "requests";
const LONGEST_SECONDS: f64 = 3650.0 * 86_400.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// Seconds from the first row, and how many requests came in the `width` from then.
    rows: Vec<(f64, u64)>,
    /// Zero for exact arrivals.
    width: f64,
}

impl Trace {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} (a trace is a CSV file in UTF-8)", path.display()))?;
        Self::parse(&text).map_err(|error| anyhow!("{}:{error:#}", path.display()))
    }

    /// An error starts with its line number.
    fn parse(text: &str) -> anyhow::Result<Self> {
        let is_named = |cell: &str, name: &str| {
            cell.trim_matches(|c: char| !c.is_alphanumeric()).replace(' ', "_").eq_ignore_ascii_case(name)
        };
        const DELIMITERS: [char; 4] = [';', '\t', ',', '|'];
        let mut lines = text.split_terminator(if text.contains('\n') { '\n' } else { '\r' }).zip(1..);
        // A spreadsheet may have a title above the header.
        let header = lines.find(|(line, _)| line.split(DELIMITERS).any(|cell| is_named(cell, OFFSET)));
        let (header, header_line) = header.with_context(|| {
            format!("1: no header names a column `{OFFSET}`; start the file with `{OFFSET}` or `{OFFSET},{REQUESTS}`")
        })?;
        // With one column there is no delimiter, and a comma is a decimal mark.
        let delimiter = DELIMITERS.into_iter().find(|delimiter| header.contains(*delimiter)).unwrap_or(';');
        let names: Vec<_> = header.split(delimiter).collect();
        let column = |name| names.iter().position(|cell| is_named(cell, name));
        let (offset_column, count_column) = (column(OFFSET).unwrap_or(0), column(REQUESTS));
        if let Some(other) = names
            .iter()
            .find(|cell| count_column.is_none() && ["request", "count"].iter().any(|word| is_named(cell, word)))
        {
            bail!("{header_line}: column `{}` looks like a count; name it `{REQUESTS}`, or remove it", other.trim());
        }

        let body: String = lines.flat_map(|(line, _)| [line.trim_end_matches('\r'), " \n"]).collect();
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter as u8)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(body.as_bytes());
        let (mut rows, mut marks) = (Vec::new(), DecimalMarks::default());
        for record in reader.records() {
            let record = record?;
            let line = header_line + record.position().map_or(0, csv::Position::line);
            if record.iter().all(str::is_empty) || record.get(offset_column).is_some_and(|cell| is_named(cell, OFFSET))
            {
                continue;
            }
            ensure!(
                record.iter().skip(names.len()).all(str::is_empty),
                "{line}: more cells than the header has; write numbers with a decimal point and no grouping"
            );
            let cell = |column| record.get(column).unwrap_or_default();
            let offset = marks.number(cell(offset_column), line)?;
            ensure!(
                count_column.is_none() || rows.last().is_none_or(|(last, _)| offset > *last),
                "{line}: this bin does not start after the one before; sort the rows by {OFFSET}, with each once"
            );
            rows.push((offset, count_column.map_or(Ok(1), |column| count(cell(column), line))?));
        }
        marks.check()?;
        rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        let first =
            rows.first().with_context(|| format!("{header_line}: there are no rows below the header; add some"))?.0;
        rows.iter_mut().for_each(|(offset, _)| *offset -= first);
        ensure!(
            rows.last().is_some_and(|(last, _)| *last <= LONGEST_SECONDS),
            "{header_line}: the trace spans over ten years; give {OFFSET} in seconds"
        );
        // Empty bins may be left out, so the width is the smallest step.
        let smallest_step = rows.windows(2).map(|pair| pair[1].0 - pair[0].0).reduce(f64::min);
        Ok(Self { width: count_column.map_or(0.0, |_| smallest_step.unwrap_or(1.0)), rows })
    }

    /// A bin's requests are spread through it at random. A `speed` of 2 takes half the time.
    pub fn arrivals(self, speed: f64, seed: u64) -> Arrivals {
        let (width, mut random) = (self.width, fastrand::Rng::with_seed(seed));
        let span = Duration::from_secs_f64((self.rows.last().map_or(0.0, |(last, _)| *last) + width) / speed);
        let times = self.rows.into_iter().flat_map(move |(offset, count)| {
            let (mut random, mut share_left) = (random.fork(), 1.0);
            // The least of n uniform values, then of the n - 1 above it: sorted, with nothing stored.
            (1..=count).rev().map(move |left| {
                share_left *= random.f64().powf(1.0 / left as f64);
                Duration::from_secs_f64((offset + width * (1.0 - share_left)) / speed)
            })
        });
        Arrivals { times: Box::new(times), span }
    }
}

fn count(cell: &str, line: u64) -> anyhow::Result<u64> {
    // `3.0` is three, but `3.000` may be three thousand.
    let (whole, fraction) = cell.split_once(['.', ',']).unwrap_or((cell, ""));
    let count = whole.parse().ok().filter(|_| fraction.len() != 3 && fraction.bytes().all(|digit| digit == b'0'));
    count.with_context(|| format!("{line}: {REQUESTS} cannot be `{cell}`; give a whole number, with no grouping"))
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
            self.comma_is_decimal |= fraction.len() != 3 || whole == "0";
        } else if cell.contains('.') {
            self.point.get_or_insert(line);
        }
        let number = cell.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.with_context(|| {
            format!("{line}: {OFFSET} cannot be `{cell}`; give seconds, such as 12.5, with no unit or grouping")
        })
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
        assert!(times.is_sorted() && (450..550).contains(&within(0..30_000)));
        assert_eq!((within(0..60_000), within(180_000..240_000), times.len()), (1000, 3, 1003));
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

//! Amounts of memory.

pub const MEGABYTE: u64 = 1 << 20;

/// Reads `512MB`, `1.5 GiB` or `64k`. Every unit is a power of 1,024, and one is required.
pub(super) fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let is_unit =
        |letter: &&str| ["", "b", "i", "ib"].iter().any(|tail| unit.eq_ignore_ascii_case(&format!("{letter}{tail}")));
    let power = ["b", "k", "m", "g", "t"].iter().position(is_unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    if (1.0..1e18).contains(&bytes) { Some(bytes as u64) } else { None }
}

pub fn show(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(MEGABYTE))
}

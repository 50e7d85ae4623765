//! Reading a configuration file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::{Place, Result};
use super::links;

const MAX_BYTES: u64 = 4 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    let place = Place::file(path);
    let text = read_start(path)
        .map_err(|error| place.problem(format!("cannot read it: {error}"), "give a readable file, saved as UTF-8"))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(place.problem("the file is over 4 MB", "split it into several"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Reads one byte more than a file may have.
fn read_start(path: &Path) -> io::Result<String> {
    let handle = links::locate(path)?;
    // Opening a pipe or a device could wait for ever.
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let mut text = String::new();
    File::open(links::path_of(&handle))?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
    Ok(text)
}

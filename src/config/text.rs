//! Reading a configuration file.

use std::io::Read;
use std::path::Path;

use super::error::{Place, Result};

const MAX_BYTES: u64 = 4 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    let place = Place::file(path);
    let mut text = String::new();
    crate::files::open_guarded(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| place.problem(format!("cannot read it: {error}"), "give a readable file, saved as UTF-8"))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(place.problem("the file is over 4 MB", "split it into several"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

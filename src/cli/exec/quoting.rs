//! A command's words as one line for the shell.

use std::ffi::OsString;

/// The shell gives the program exactly these words, and makes way for it.
pub(super) fn command_line(words: &[OsString]) -> String {
    let mut line = String::from("exec");
    for word in words {
        line.push_str(" ''");
        for chunk in word.as_encoded_bytes().utf8_chunks() {
            line.push_str(&format!("'{}'", chunk.valid().replace('\'', r"'\''")));
            // The line travels as JSON, which holds only UTF-8.
            for byte in chunk.invalid() {
                line.push_str(&format!(r#""$(printf '\{byte:o}')""#));
            }
        }
    }
    line
}

//! Our place in a task's log, which Nomad keeps as numbered files and rotates.
//!
//! Nomad counts an offset from the oldest file that survives, so the same offset moves on when one is removed. Each request
//! therefore asks for the last byte that was logged once more, and the answer shows whether it is still in its place.

use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct LogCursor {
    /// How much was logged of each file that is thought to survive, by its number.
    logged: BTreeMap<u64, u64>,
    answer: AnswerState,
}

/// What is known of the answer to the latest request.
#[derive(Clone, Copy, Default)]
enum AnswerState {
    /// The answer should begin at this place. Unless it does, the next request is for the oldest file.
    Expected { file: u64, offset: u64 },
    /// The answer begins with the oldest file, whichever that is.
    FromOldest,
    /// The answer has come this far.
    At { file: u64, offset: u64 },
    /// The answer is of no further use.
    #[default]
    Closed,
}

/// Some bytes of one file.
pub(super) struct LogPiece {
    pub file: u64,
    /// Nomad's figure, which in an answer's first piece lies after its start, and at most at its end.
    pub offset: u64,
    pub length: usize,
}

pub(super) enum CursorStep {
    /// The piece is new from this byte on.
    LogFrom(usize),
    AskAgain,
}

impl LogCursor {
    /// Returns the offset to ask for.
    pub fn begin(&mut self) -> u64 {
        match self.logged.last_key_value() {
            Some((&file, &length)) if !matches!(self.answer, AnswerState::Expected { .. }) => {
                self.answer = AnswerState::Expected { file, offset: length - 1 };
                self.logged.values().sum::<u64>() - 1
            }
            _ => {
                self.answer = AnswerState::FromOldest;
                0
            }
        }
    }

    /// Says what is new in a piece, which must not be empty.
    pub fn take(&mut self, piece: LogPiece) -> CursorStep {
        let length = piece.length as u64;
        let start = match self.answer {
            AnswerState::Expected { file, offset } => {
                if file != piece.file || !(offset + 1..=offset + length).contains(&piece.offset) {
                    return CursorStep::AskAgain;
                }
                offset
            }
            AnswerState::FromOldest => {
                let known = self.logged.len();
                self.logged.retain(|file, _| *file >= piece.file);
                if self.logged.len() < known {
                    self.answer = AnswerState::Closed;
                    return CursorStep::AskAgain;
                }
                0
            }
            AnswerState::At { file, offset } if file == piece.file => offset,
            AnswerState::At { .. } => 0,
            AnswerState::Closed => return CursorStep::AskAgain,
        };
        let end = start + length;
        self.answer = AnswerState::At { file: piece.file, offset: end };
        let logged = self.logged.entry(piece.file).or_default();
        let known = logged.saturating_sub(start).min(length);
        *logged = end.max(*logged);
        CursorStep::LogFrom(known as usize)
    }

    /// Whether the latest answer went on from where the log had stopped.
    pub fn has_found_place(&self) -> bool {
        matches!(self.answer, AnswerState::At { .. } | AnswerState::FromOldest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEPT_FILES: usize = 5;
    const FILE_BYTES: usize = 10;

    /// One poll of a log of `written` bytes. Returns the positions of the bytes that it logs.
    fn poll(cursor: &mut LogCursor, written: usize) -> Vec<usize> {
        let oldest = written.div_ceil(FILE_BYTES).saturating_sub(KEPT_FILES) * FILE_BYTES;
        let mut logged = Vec::new();
        for _ in 0..3 {
            let mut at = oldest + cursor.begin() as usize;
            while at < written {
                let length = 4.min(written - at).min(FILE_BYTES - at % FILE_BYTES);
                let piece =
                    LogPiece { file: (at / FILE_BYTES) as u64, offset: (at % FILE_BYTES + length) as u64, length };
                let CursorStep::LogFrom(start) = cursor.take(piece) else { break };
                logged.extend(at + start..at + length);
                at += length;
            }
            if cursor.has_found_place() {
                break;
            }
        }
        logged
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_poll_logs_what_is_new_and_survives_exactly_once(bursts in prop::collection::vec(0..70usize, 1..30)) {
            let mut cursor = LogCursor::default();
            let mut written = 0;
            for burst in bursts {
                let before = written;
                written += burst;
                let oldest = written.div_ceil(FILE_BYTES).saturating_sub(KEPT_FILES) * FILE_BYTES;
                prop_assert_eq!(poll(&mut cursor, written), Vec::from_iter(before.max(oldest)..written));
            }
        }
    }
}

//! Supervision, with a launcher that runs no process, on paused time.

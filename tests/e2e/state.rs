//! The state folder opens whole, or is refused.

//! Gates and secrets belong to the project, and hold for every version.

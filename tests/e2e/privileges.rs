//! A root proxy follows no path that an app can change.

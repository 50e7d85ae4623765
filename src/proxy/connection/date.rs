//! The `Date` header, which is formatted once a second.

use std::cell::RefCell;
use std::time::SystemTime;

use http::HeaderValue;

struct Date {
    second: u64,
    value: HeaderValue,
}

pub(super) fn with_date<T>(read: impl FnOnce(&HeaderValue) -> T) -> T {
    thread_local!(static LAST: RefCell<Date> = const { RefCell::new(Date { second: 0, value: HeaderValue::from_static("") }) });
    let now = SystemTime::now();
    let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    LAST.with_borrow_mut(|last| {
        if last.second != second
            && let Ok(value) = httpdate::fmt_http_date(now).try_into()
        {
            *last = Date { second, value };
        }
        read(&last.value)
    })
}

//! `handlers`: what is done with a request, by its path.

mod error_pages;
mod files;
mod pattern;
mod root;

use std::path::Path;
use std::time::Duration;

use http::StatusCode;

pub(super) use error_pages::read as error_pages;
pub use error_pages::{ErrorCode, ErrorPage};
pub use files::{Piece, StaticFiles};
pub use pattern::Pattern;

use super::error::Result;
use super::section::{Field, Section};

pub(super) const KEYS: &[&str] = &["handlers", "default_expiration", "error_handlers"];
const HANDLER_KEYS: &[&str] = &[
    "url",
    "script",
    "static_dir",
    "static_files",
    "api_endpoint",
    "secure",
    "redirect_http_response_code",
    "login",
    "auth_fail_action",
    "application_readable",
    "position",
];
const MOST_HANDLERS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Handler {
    pub url: Pattern,
    /// With none, the request goes to the app.
    pub files: Option<StaticFiles>,
    pub secure: Secure,
    pub redirect: StatusCode,
    pub login: Login,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Secure {
    Optional,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Login {
    Optional,
    Admin,
    /// Stricter than `Admin` in one way: cron does not pass.
    Required,
}

/// Those at the end that only pass the request to the app are dropped, since no match does the same.
pub(super) fn read(service: &Section<'_>, folder: &Path) -> Result<Vec<Handler>> {
    let expiration = service.read("default_expiration", Field::duration)?.unwrap_or(Duration::from_secs(600));
    let Some(field) = service.get("handlers") else { return Ok(Vec::new()) };
    let items = field.list(Ok)?;
    if items.len() > MOST_HANDLERS {
        return Err(field.problem(format!("has over {MOST_HANDLERS} items"), "join some with a wider pattern"));
    }
    let mut handlers = items.into_iter().map(|item| handler(item, folder, expiration)).collect::<Result<Vec<_>>>()?;
    while handlers
        .pop_if(|last| last.files.is_none() && last.secure == Secure::Optional && last.login == Login::Optional)
        .is_some()
    {}
    Ok(handlers)
}

pub(super) fn are_all_static(service: &Section<'_>) -> Result<bool> {
    let items = service.read("handlers", |field| field.list(Field::entries))?.unwrap_or_default();
    Ok(!items.is_empty() && items.iter().all(|keys| keys.iter().any(|field| field.key.starts_with("static"))))
}

fn handler(item: Field<'_>, folder: &Path, expiration: Duration) -> Result<Handler> {
    let keys = item.section(&[HANDLER_KEYS, files::KEYS].concat())?;
    let url = keys.require("url", "a regular expression for the whole path, such as /static/.*")?;
    let text = url.text()?;
    if !text.starts_with(['/', '.', '(', '^']) {
        return Err(url.problem(format!("`{text}` can match no path"), "begin it with a slash"));
    }
    let mut kinds =
        ["script", "static_dir", "static_files", "api_endpoint"].into_iter().filter_map(|key| keys.get(key));
    let kind = match (kinds.next(), kinds.next()) {
        (Some(kind), None) => kind,
        (Some(first), Some(second)) => {
            return Err(second.problem(format!("cannot stand beside {}", first.key), "keep one"));
        }
        (None, _) => {
            return Err(
                url.problem(format!("`{text}` leads nowhere"), "add `script: auto`, static_dir or static_files")
            );
        }
    };
    let login = keys.read("login", Field::choice)?.unwrap_or(Login::Optional);
    keys.read("auth_fail_action", |field| field.one_of(&["redirect", "unauthorized"]))?;
    keys.read("position", |field| field.one_of(&["head", "tail"]))?;
    let source = if kind.key == "static_dir" { format!("{}/(.*)", text.trim_end_matches('/')) } else { text.into() };
    // Some frameworks ignore case, so a guard must too.
    let pattern = Pattern::new(&source, login != Login::Optional).map_err(|cause| pattern::problem(url, &cause))?;
    let files = if kind.key.starts_with("static") {
        Some(StaticFiles::read(&keys, kind, &pattern, folder, expiration)?)
    } else if let Some(field) = files::KEYS.iter().find_map(|key| keys.get(key)) {
        return Err(field.problem("applies only to static files", "remove it, and have the app do that"));
    } else {
        None
    };
    let redirect = keys.read("redirect_http_response_code", |field| field.one_of(&["301", "302", "303", "307"]))?;
    Ok(Handler {
        url: pattern,
        files,
        secure: keys.get("secure").filter(|field| !field.is("default")).map_or(Ok(Secure::Optional), Field::choice)?,
        redirect: redirect.and_then(|code| code.parse().ok()).unwrap_or(StatusCode::FOUND),
        login,
    })
}

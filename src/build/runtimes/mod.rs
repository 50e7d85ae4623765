//! What each of App Engine's runtimes builds, and starts when there is no `entrypoint`.
//!
//! A command that we supply binds loopback unless it is for a cluster, and takes as many requests at once as the instance has slots.

mod go;
mod java;
mod node;
mod php;
mod python;
mod ruby;

use super::recipe::{Draft, Planned};
use crate::config::Language;

/// A command, or else what the folder lacks for there to be one.
type Entrypoint = Result<String, &'static str>;

pub(super) fn entrypoint(draft: &mut Draft<'_>) -> Planned<Entrypoint> {
    let source = &draft.service.source;
    let given = source.entrypoint.as_deref();
    let Some((runtime, language)) = source.runtime.as_ref().and_then(|runtime| Some((runtime, runtime.language?)))
    else {
        return Ok(given.map(Into::into).ok_or("a `runtime`"));
    };
    match language {
        Language::Python => python::plan(draft, runtime, given),
        Language::Nodejs => node::plan(draft, given),
        Language::Go => go::plan(draft, runtime, given),
        Language::Ruby => ruby::plan(draft, given),
        Language::Php => php::plan(draft, runtime, given),
        Language::Java => java::plan(draft, given),
    }
}

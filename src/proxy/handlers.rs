//! A service's `handlers` applied to a request: the scheme, the login, and static files.

use http::request::Parts;
use http::{Response, StatusCode};

use super::handler::{Inbound, host};
use super::origin::Scheme;
use super::response::{self, ProxyError, ResponseBody};
use super::site::Route;
use super::statics;
use crate::config::{Handler, Login, Secure};
use crate::routing::{self, Client};

/// `None` sends the request on to the app.
pub(super) fn apply(
    inbound: &Inbound<'_>,
    head: &mut Parts,
    route: &Route,
) -> Result<Option<Response<ResponseBody>>, ProxyError> {
    let (service, site) = (&route.pool.service, inbound.site);
    let uri = head.uri.clone();
    let path = routing::decoded(uri.path());
    for handler in service.handlers.iter().filter(|handler| handler.url.matches(&path)) {
        let found = handler
            .files
            .as_ref()
            .map(|files| (files, statics::open(handler, files, &path, &site.surroundings.state_folder)));
        if matches!(found, Some((files, Err(ProxyError::NoSuchFile))) if files.falls_through) {
            continue;
        }
        // Before a password is asked for in the clear.
        if let Some(redirect) = change_scheme(inbound, head, handler)? {
            return Ok(Some(redirect));
        }
        let Some((files, file)) = found else { break };
        let login = handler.login.max(routing::login_for_app(&service.project_logins, uri.path()));
        route.gates.admit(inbound, head, login)?;
        let is_private = login != Login::Optional || service.traffic.password.is_some();
        return statics::respond(inbound, head, files, &*file?, is_private, service.traffic.compress).map(Some);
    }
    Ok(None)
}

fn change_scheme(
    inbound: &Inbound<'_>,
    head: &Parts,
    handler: &Handler,
) -> Result<Option<Response<ResponseBody>>, ProxyError> {
    let site = inbound.site;
    let redirect = |scheme, port, status: StatusCode| {
        response::redirect(head, scheme, &host(inbound, head)?, port, status).map(Some)
    };
    match (handler.secure, &site.tls) {
        _ if inbound.peer.door.service.is_some() => Ok(None),
        // With no TLS to send it to, a local request has nothing to fear: it never leaves the machine.
        (Secure::Always, None) if inbound.origin.client == Client::Local => Ok(None),
        (Secure::Always, tls) if inbound.origin.scheme == Scheme::Http => {
            redirect(Scheme::Https, tls.as_ref().map_or(443, |(_, port)| *port), handler.redirect)
        }
        // Where all of a host's requests are sent to HTTPS, this would go round in circles.
        (Secure::Never, Some((tls, _)))
            if let Some(port) = site.surroundings.plain_port
                && inbound.peer.door.scheme == Scheme::Https
                && !tls.redirects(&host(inbound, head)?) =>
        {
            redirect(Scheme::Http, port, handler.redirect)
        }
        _ => Ok(None),
    }
}

//! Makes a client's request's one outcome, and gives it to the scaler, the metrics and the access log.

use std::rc::Rc;

use http::StatusCode;
use tokio::time::Instant;

use super::access_log::Line;
use crate::delivery::Delivery;
use crate::proxy::client::Activity;
use crate::proxy::request::Request;
use crate::proxy::site::Site;
use crate::telemetry::{EndedBy, Kind, RequestEnd, RequestOutcome};
use crate::upstream::Connection;

/// If it is dropped before [`Self::finish`], it records that the client left or was cut off.
pub(in crate::proxy) struct Recorder {
    /// This is `None` until the request has been routed.
    pub delivery: Option<Delivery>,
    pub status: Option<StatusCode>,
    /// The bytes of the response's body that have been handed to the client's connection.
    pub bytes: u64,
    pub activity: Rc<Activity>,
    site: Rc<Site>,
    line: Option<Box<Line>>,
    is_finished: bool,
}

impl Recorder {
    pub fn begin(request: &Request<'_>) -> Self {
        let line = request.site.access_log.as_ref().map(|(format, _)| Box::new(Line::begin(*format, request)));
        Self {
            delivery: None,
            status: None,
            bytes: 0,
            activity: request.activity.clone(),
            site: request.site.clone(),
            line,
            is_finished: false,
        }
    }

    /// Frees the slot before the client has all of the response. `end` is how the app's part ended.
    pub fn release_slot(&mut self, end: RequestEnd, reusable: Option<Connection>) {
        if let Some(delivery) = &mut self.delivery {
            delivery.release_early(self.status, end, reusable);
        }
    }

    /// `reusable` is the connection to an app whose response has ended cleanly.
    pub fn finish(&mut self, end: RequestEnd, reusable: Option<Connection>) {
        self.is_finished = true;
        let outcome = match &mut self.delivery {
            Some(delivery) => delivery.finish(self.status, end, reusable),
            None => RequestOutcome { status: self.status, served: None, end, ended_at: Instant::now() },
        };
        let version = self.delivery.as_ref().map(Delivery::version);
        match version {
            Some(version) => version.context.figures.lock().add_client_request(&outcome),
            None => self.site.context.telemetry.unrouted.lock().count(&outcome),
        }
        if let Some(version) = version
            && let RequestEnd::Broken(reason) = end
            && end.ended_by() == EndedBy::App
        {
            let message = format!("a response broke off after {} bytes: {}", self.bytes, <&str>::from(reason));
            version.note(Kind::RequestFailed, &message);
        }
        if let Some(line) = self.line.take()
            && let Some((_, sink)) = &self.site.access_log
        {
            line.write(&outcome, version.map(|version| &version.service.id), self.bytes, sink);
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !self.is_finished {
            self.finish(self.activity.cut_for().map_or(RequestEnd::ClientLeft, RequestEnd::Broken), None);
        }
    }
}

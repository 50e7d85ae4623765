//! Follows each change in the count until it has taken effect or failed, and then reports it.

use super::action::Action;
use super::instance::{Instance, InstanceId};
use super::outbox::Outbox;
use super::reasons::Failure;
use super::resize::Resize;
use super::time::Time;

struct OpenResize {
    resize: Resize,
    /// The instances that were started, thawed, frozen or retired for it.
    instances: Vec<InstanceId>,
}

impl OpenResize {
    fn is_under_way(&self, instances: &[Instance]) -> bool {
        let mut own = instances.iter().filter(|instance| self.instances.contains(&instance.id));
        own.any(|instance| instance.state.is_coming() || instance.state.is_leaving())
    }
}

#[derive(Default)]
pub(super) struct ResizeLog {
    open: Vec<OpenResize>,
}

impl ResizeLog {
    pub fn open(&mut self, resize: Resize, instances: Vec<InstanceId>) {
        self.open.push(OpenResize { resize, instances });
    }

    pub fn note_failure(&mut self, id: InstanceId, failure: Failure) {
        for open in &mut self.open {
            if open.instances.contains(&id) {
                open.resize.failure = Some(failure);
            }
        }
    }

    pub fn report_finished(&mut self, now: Time, instances: &[Instance], out: &mut Outbox) {
        if self.open.is_empty() {
            return;
        }
        for OpenResize { mut resize, .. } in self.open.extract_if(.., |open| !open.is_under_way(instances)) {
            resize.took = now - resize.decided;
            out.push(Action::Resized(Box::new(resize)));
        }
    }
}

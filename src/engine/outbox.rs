//! The engine's output, which its parts write and only its caller reads.

use std::collections::VecDeque;

use super::action::Action;
use super::notice::Notice;
use super::time::Alarm;

#[derive(Default)]
pub(super) struct Outbox {
    /// When the engine must next be ticked, if no event comes first.
    pub alarm: Alarm,
    actions: VecDeque<Action>,
}

impl Outbox {
    pub fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn notice(&mut self, notice: Notice) {
        self.push(Action::Notice(Box::new(notice)));
    }

    pub fn pop(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }
}

//! The parts of Nomad's answers that we read.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ListedJob {
    #[serde(rename = "ID")]
    pub id: String,
    pub meta: Option<HashMap<String, String>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "JobID")]
    pub job: String,
    #[serde(rename = "NodeID")]
    pub node: String,
    pub node_name: String,
    pub create_index: u64,
    pub client_status: ClientStatus,
    pub desired_status: DesiredStatus,
    /// These are deeply nested, and each level may be null.
    #[serde(default)]
    allocated_resources: Value,
    task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ClientStatus {
    Pending,
    Running,
    Complete,
    Failed,
    /// This also stands for `unknown`, which means that the node is not heard from.
    #[serde(other)]
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DesiredStatus {
    Run,
    #[serde(other)]
    Stop,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    events: Option<Vec<TaskEvent>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct TaskEvent {
    #[serde(rename = "Type")]
    pub kind: TaskEventKind,
    pub display_message: String,
    pub exit_code: i32,
    pub signal: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum TaskEventKind {
    Terminated,
    #[serde(
        rename = "Setup Failure",
        alias = "Driver Failure",
        alias = "Failed Validation",
        alias = "Failed Artifact Download",
        alias = "Failed Restoring Task",
        alias = "Sibling Task Failed"
    )]
    Failure,
    #[serde(other)]
    Other,
}

impl Allocation {
    pub fn address(&self) -> Option<SocketAddr> {
        let port = self.allocated_resources.pointer("/Shared/Ports/0")?;
        let ip: IpAddr = port["HostIP"].as_str()?.parse().ok()?;
        let number = port["Value"].as_u64()?.try_into().ok()?;
        Some(SocketAddr::new(ip, number))
    }

    /// Whether it may use more memory than it has reserved.
    pub fn is_oversubscribed(&self, task: &str) -> bool {
        self.allocated_resources["Tasks"][task]["Memory"]["MemoryMaxMB"].as_u64().is_some_and(|most| most > 0)
    }

    pub fn events(&self) -> impl Iterator<Item = &TaskEvent> {
        self.task_states.iter().flat_map(BTreeMap::values).flat_map(|task| task.events.iter().flatten())
    }

    /// Whether it is starting or running, and Nomad means to keep it so.
    pub fn keeps_running(&self) -> bool {
        matches!(self.client_status, ClientStatus::Pending | ClientStatus::Running)
            && self.desired_status == DesiredStatus::Run
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.client_status, ClientStatus::Complete | ClientStatus::Failed)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Evaluation {
    pub status: EvaluationStatus,
    #[serde(rename = "FailedTGAllocs")]
    pub failures: Option<BTreeMap<String, Shortfall>>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum EvaluationStatus {
    Pending,
    #[serde(other)]
    Decided,
}

/// Why no node could take a job.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Shortfall {
    dimension_exhausted: Option<BTreeMap<String, u32>>,
    constraint_filtered: Option<BTreeMap<String, u32>>,
}

impl Shortfall {
    pub fn lacks_driver(&self) -> bool {
        self.constraint_filtered.as_ref().is_some_and(|constraints| constraints.contains_key("missing drivers"))
    }
}

impl std::fmt::Display for Shortfall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let exhausted =
            self.dimension_exhausted.iter().flatten().map(|(what, nodes)| format!("{what} is used up on {nodes}"));
        let unfit = self.constraint_filtered.iter().flatten().map(|(why, nodes)| format!("`{why}` rules out {nodes}"));
        let causes: Vec<_> = exhausted.chain(unfit).collect();
        if causes.is_empty() {
            write!(f, "no node of its datacenters and pool is ready")
        } else {
            write!(f, "of Nomad's nodes, {}", causes.join(", "))
        }
    }
}

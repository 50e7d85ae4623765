//! An instance, as a job for Nomad.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::api::Job;
use super::package::Package;
use crate::config::{Nomad, Service, Task, VersionId};
use crate::launcher::{Launch, LaunchTemplate};

pub(super) const TASK: &str = "app";
const NODE: &str = "${node.unique.id}";
/// Where in a container an app listens, unless its service has a `port`.
const IMAGE_PORT: u16 = 8080;
/// More than any node has. Nomad's own `-1` for no limit is not understood by every driver and version.
const UNLIMITED_MEMORY_MB: u64 = 16 << 20;
/// Nomad would replace what looks like one of its variables in a command or a value. Encoded, they arrive as written.
const BOOTSTRAP: &str = r#"eval "$(echo "$IDLEWAKE_START" | base64 -d)""#;

pub(super) struct Template {
    settings: Nomad,
    package: Option<Package>,
    /// Folders on this machine, and their names in the package.
    moved: Vec<(PathBuf, &'static str)>,
    /// Of everything that decides what an instance runs.
    pub fingerprint: String,
}

/// Which nodes an instance had better not run on.
#[derive(Default)]
pub(super) struct Preferences {
    pub avoided: Vec<String>,
    /// How many of the version's instances each has already.
    pub siblings: BTreeMap<String, u32>,
}

impl Preferences {
    pub fn apply(&self, job: &mut Value) {
        let avoid = |node| json!({"LTarget": NODE, "Operand": "!=", "RTarget": node});
        let spread = |(node, count): (_, &u32)| json!({"LTarget": NODE, "Operand": "=", "RTarget": node, "Weight": -i64::from((count * 20).min(100))});
        job["Job"]["Constraints"] = self.avoided.iter().map(avoid).collect();
        job["Job"]["Affinities"] = self.siblings.iter().map(spread).collect();
    }
}

pub(super) fn is_of(job: &Job, id: &VersionId) -> bool {
    job.meta.as_ref().and_then(|meta| meta.get("version")) == Some(&id.to_string())
}

/// `None` if it runs something else.
pub(super) fn instance_name(job: &Job, fingerprint: &str) -> Option<u32> {
    job.meta
        .as_ref()
        .filter(|meta| meta.get("fingerprint").is_some_and(|found| found == fingerprint))?
        .get("instance")?
        .parse()
        .ok()
}

fn passed_variables(service: &Service) -> impl Iterator<Item = (String, String)> {
    service.variables.passed.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)))
}

impl Template {
    pub fn new(template: &LaunchTemplate, settings: Nomad, package: Option<Package>) -> Self {
        let LaunchTemplate { service, command, variables, build_folder, .. } = template;
        let lasting: Vec<_> = passed_variables(service)
            .chain(variables.clone())
            .filter(|(name, _)| name != "GAE_DEPLOYMENT_ID")
            .collect();
        let all = format!(
            "{:?}",
            (
                command,
                lasting,
                &settings,
                service.memory_mb(),
                service.containment.memory,
                service.containment.port,
                package.as_ref().map(|package| &package.digest)
            )
        );
        Self {
            fingerprint: crate::digest::of(all.as_bytes()),
            moved: build_folder
                .iter()
                .map(|folder| (folder.clone(), "build"))
                .chain([(service.folder.clone(), "app")])
                .collect(),
            settings,
            package,
        }
    }

    pub fn job(&self, id: &str, launch: &Launch) -> Value {
        let (service, settings) = (&launch.service, &self.settings);
        let mut variables: BTreeMap<_, _> = passed_variables(service).chain(launch.variables.clone()).collect();
        let mut task = json!({
            "Name": TASK,
            "User": settings.user,
            "KillSignal": "SIGTERM",
            "KillTimeout": service.lifecycle.stop_grace.as_nanos().max(1) as u64,
            "Resources": {"CPU": settings.cpu_mhz, "MemoryMB": service.memory_mb().max(10)},
            "LogConfig": {"MaxFiles": 5, "MaxFileSizeMB": 10},
        });
        // By itself, what a task reserves is also its hard limit.
        let is_unlimited = service.containment.memory.is_none();
        if is_unlimited {
            task["Resources"]["MemoryMaxMB"] = UNLIMITED_MEMORY_MB.into();
        }
        let mut port = json!({"Label": "http"});
        match &settings.task {
            Task::Files(driver) => {
                task["Driver"] = driver.to_string().into();
                task["Config"] = json!({"command": "/bin/sh", "args": ["-c", BOOTSTRAP]});
                task["Env"] = json!({"IDLEWAKE_START": BASE64_STANDARD.encode(self.start_script(launch, &variables))});
                // Nomad's own unpacking would drop links.
                let artifact = |Package { url, digest, .. }: &Package| {
                    json!({"GetterSource": url, "GetterMode": "file", "RelativeDest": "local/package.tar", "Chown": true,
                           "GetterOptions": {"archive": "false", "checksum": format!("sha256:{digest}")}})
                };
                task["Artifacts"] = self.package.iter().map(artifact).collect();
            }
            Task::Image(image) => {
                let inner_port = service.containment.port.unwrap_or(IMAGE_PORT);
                variables.extend([("PORT".into(), inner_port.to_string()), ("HOST".into(), "0.0.0.0".into())]);
                (task["Driver"], task["Config"], port["To"]) =
                    ("docker".into(), json!({"image": image, "ports": ["http"]}), inner_port.into());
                // Docker's own setting holds on a cluster without memory oversubscription too.
                if is_unlimited {
                    task["Config"]["memory_hard_limit"] = UNLIMITED_MEMORY_MB.into();
                }
                if !launch.command.is_empty() {
                    variables.insert("IDLEWAKE_START".into(), in_place_of_shell(&launch.command));
                    task["Config"]["entrypoint"] = json!(["/bin/sh", "-c", r#"eval "$IDLEWAKE_START""#]);
                }
                // An image may have no shell to decode them. Nomad replaces only once, so a `$` that it puts in stays.
                variables.values_mut().for_each(|value| *value = value.replace("${", "${NOMAD_META_dollar}{"));
                (task["Env"], task["Meta"]) = (json!(variables), json!({"dollar": "$"}));
            }
        }
        json!({"Job": {
            "ID": id,
            "Type": "service",
            "Datacenters": settings.datacenters,
            "NodePool": settings.node_pool,
            "Meta": {"version": service.id.to_string(), "instance": launch.variables.get("GAE_INSTANCE"), "fingerprint": self.fingerprint},
            "TaskGroups": [{
                "Name": TASK,
                "Count": 1,
                "Update": {"MaxParallel": 0},
                "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
                "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
                "EphemeralDisk": {"SizeMB": 100 + self.package.as_ref().map_or(0, |package| package.bytes >> 20)},
                "Networks": [{"DynamicPorts": [port]}],
                "Tasks": [task],
            }],
        }})
    }

    fn start_script(&self, launch: &Launch, variables: &BTreeMap<String, String>) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let moved = |path: &str| {
            let mut places = self
                .moved
                .iter()
                .filter_map(|(folder, name)| Some((std::path::Path::new(path).strip_prefix(folder).ok()?, name)));
            places.next().map(|(rest, name)| format!("\"$NOMAD_TASK_DIR\"/{name}/{}", quoted(&rest.to_string_lossy())))
        };
        let mut script = "exec 2>&1\nunset IDLEWAKE_START\n\
            cd \"$NOMAD_TASK_DIR\" && tar -xof package.tar && rm -f package.tar && cd app || exit\n\
            export PORT=$NOMAD_PORT_http HOST=$NOMAD_IP_http TMPDIR=$NOMAD_TASK_DIR/../tmp\n"
            .to_owned();
        let own = &launch.service.variables.values;
        for (name, value) in variables {
            let value = match &**name {
                // The rest of this machine's PATH means nothing there.
                "PATH" => {
                    let rest = own.get("PATH").map_or("\"$PATH\"".into(), |path| quoted(path));
                    value.split(':').filter_map(moved).chain([rest]).collect::<Vec<_>>().join(":")
                }
                "IDLEWAKE_BIN" => quoted(value),
                _ => moved(value)
                    .filter(|_| !own.contains_key(name) && !launch.service.variables.passed.contains(name))
                    .unwrap_or_else(|| quoted(value)),
            };
            script += &format!("export {name}={value}\n");
        }
        let built = self.moved.iter().find(|(_, name)| *name == "build").map(|(folder, _)| folder.to_string_lossy());
        let command = built.map_or(launch.command.clone(), |folder| launch.command.replace(&*folder, "../build"));
        script + &in_place_of_shell(&command)
    }
}

/// A shell that stayed as the parent would take the SIGTERM that is meant for the app.
fn in_place_of_shell(command: &str) -> String {
    let is_simple = !command.contains([';', '&', '|', '\n', '('])
        && command.split_whitespace().next().is_some_and(|word| word != "exec" && !word.contains('='));
    if is_simple { format!("exec {command}") } else { command.into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launcher::StandardStreams;

    fn task_of(lines: &str) -> Value {
        let service = std::sync::Arc::new(crate::testing::service(&format!("launcher: nomad\n{lines}")));
        let (command, variables) = ("serve".to_owned(), BTreeMap::new());
        let template = LaunchTemplate {
            service: service.clone(),
            command: command.clone(),
            variables: variables.clone(),
            build_folder: None,
        };
        let template = Template::new(&template, service.nomad.clone().unwrap(), None);
        let launch = Launch { service, command, own_folder: None, variables, streams: StandardStreams::Inherited };
        template.job("a", &launch)["Job"]["TaskGroups"][0]["Tasks"][0].take()
    }

    #[test]
    fn the_class_gives_the_resources_and_an_image_its_port() {
        assert_eq!(task_of("instance_class: F4")["Resources"], json!({"CPU": 2400, "MemoryMB": 1536}));
        let task = task_of("port: 80\nnomad: {image: 'shop:1'}");
        assert_eq!([&task["Driver"], &task["Config"]["image"], &task["Env"]["PORT"]], ["docker", "shop:1", "80"]);
        assert_eq!([&task["Resources"]["MemoryMaxMB"], &task["Config"]["memory_hard_limit"]], [UNLIMITED_MEMORY_MB; 2]);
    }
}

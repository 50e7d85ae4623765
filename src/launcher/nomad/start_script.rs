//! The shell script that unpacks a version's archive on a node, and starts the app there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::Service;
use crate::launcher::Launch;

const PROLOGUE: &str = r#"exec 2>&1
unset IDLEWAKE_START
cd "$NOMAD_TASK_DIR" && tar -xof package.tar && rm -f package.tar && cd app || exit
export PORT=$NOMAD_PORT_http HOST=$NOMAD_IP_http TMPDIR=$NOMAD_TASK_DIR/../tmp
"#;

/// No value can hold this character, so a pair of them marks the name of a variable that the node's shell is to fill in.
const NAME_MARK: char = '\0';

/// Stands in for the values that are known only on the node.
pub(super) fn variables_of_node() -> [(String, String); 2] {
    ["PORT", "TMPDIR"].map(|name| (name.into(), format!("{NAME_MARK}{name}{NAME_MARK}")))
}

/// The folders of this machine that the archive holds. Paths into them have to be rewritten for the node.
pub(super) struct PackedFolders {
    pub app: PathBuf,
    pub build: Option<PathBuf>,
}

impl PackedFolders {
    pub fn start_script(&self, launch: &Launch, variables: &BTreeMap<String, String>) -> String {
        let mut script = PROLOGUE.to_owned();
        for (name, value) in variables {
            script += &format!("export {name}={}\n", self.value_on_node(&launch.service, name, value));
        }
        let command = match &self.build {
            Some(folder) => launch.command.replace(&*folder.to_string_lossy(), "../build"),
            None => launch.command.clone(),
        };
        script + &in_place_of_shell(&command)
    }

    /// A variable's value, as a word for the shell.
    fn value_on_node(&self, service: &Service, name: &str, value: &str) -> String {
        let own = &service.variables;
        if name == "PATH" {
            // The rest of this machine's PATH means nothing there.
            let mut folders: Vec<_> = value.split(':').filter_map(|folder| self.path_on_node(folder)).collect();
            folders.push(match own.values.get("PATH") {
                Some(path) => path.split("${PATH}").map(quoted).collect::<Vec<_>>().join(r#""$PATH""#),
                None => r#""$PATH""#.into(),
            });
            return folders.join(":");
        }
        let is_operators = own.values.contains_key(name) || own.passed.iter().any(|passed| passed == name);
        if is_operators || name == "IDLEWAKE_BIN" {
            return quoted(value);
        }
        self.path_on_node(value).unwrap_or_else(|| quoted(value))
    }

    /// Returns `None` for a path that is not in the archive.
    fn path_on_node(&self, path: &str) -> Option<String> {
        let within = |folder: &Path, name: &str| {
            let rest = Path::new(path).strip_prefix(folder).ok()?;
            Some(format!(r#""$NOMAD_TASK_DIR"/{name}/{}"#, quoted(&rest.to_string_lossy())))
        };
        let in_build = self.build.as_deref().and_then(|build| within(build, "build"));
        in_build.or_else(|| within(&self.app, "app"))
    }
}

fn quoted(text: &str) -> String {
    let mut word = String::new();
    for (index, part) in text.split(NAME_MARK).enumerate() {
        if index % 2 == 0 {
            word += &format!("'{}'", part.replace('\'', r"'\''"));
        } else {
            word += &format!("\"${part}\"");
        }
    }
    word
}

/// A shell that stayed as the parent would take the SIGTERM that is meant for the app.
pub(super) fn in_place_of_shell(command: &str) -> String {
    let is_simple = !command.contains([';', '&', '|', '\n', '('])
        && command.split_whitespace().next().is_some_and(|word| word != "exec" && !word.contains('='));
    if is_simple { format!("exec {command}") } else { command.into() }
}

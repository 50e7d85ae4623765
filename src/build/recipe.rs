//! How one service is built and started. Making the plan runs nothing.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::runtimes;
use crate::config::{Build, Service, read_text};
use crate::launcher::Capabilities;
use crate::supervisor::Program;
use crate::version::Unavailable;

#[derive(Clone, Default)]
pub struct Recipe {
    /// For `sh -e`, in the service's folder. What it makes belongs in `$BUILD_DIR`.
    pub script: Option<String>,
    pub(super) inputs: Inputs,
    /// Something that the build leaves in the source folder, and is run again for if it has gone.
    pub(super) product: Option<PathBuf>,
    /// The programs that the script relies on. A new one means a new build.
    pub(super) tools: Vec<PathBuf>,
    pub program: Program,
}

/// The files whose change calls for a new build.
#[derive(Clone, Default)]
pub(super) enum Inputs {
    #[default]
    All,
    /// These files and folders.
    Paths(Vec<PathBuf>),
    /// Those whose relative path passes.
    Matching(fn(&str) -> bool),
    /// The tool has a cache of its own, and is always run.
    LeftToTool,
}

/// A recipe in the making, for a runtime to fill in.
pub(super) struct Draft<'a> {
    pub service: &'a Service,
    pub build_folder: &'a Path,
    pub recipe: Recipe,
    /// Searched before the rest of `PATH`.
    pub bin_folders: Vec<PathBuf>,
}

/// The error is the cause with its remedy.
pub(super) type Planned<T> = Result<T, String>;

impl Recipe {
    pub fn plan(service: &Service, build_folder: &Path) -> Result<Self, Unavailable> {
        if let Some(problem) = &service.source.obstacle {
            return Err(Unavailable::Broken(format!("{}; {}", problem.cause, problem.remedy)));
        }
        if !Capabilities::of(service).runs_files {
            let entrypoint = service.source.entrypoint.clone().unwrap_or_default();
            return Ok(Self { program: Program { entrypoint, ..Program::default() }, ..Self::default() });
        }
        let mut draft = Draft { service, build_folder, recipe: Self::default(), bin_folders: Vec::new() };
        let entrypoint = runtimes::entrypoint(&mut draft).map_err(Unavailable::Broken)?;
        draft.recipe.program.entrypoint = match entrypoint {
            Ok(command) => command,
            // Its build makes the files.
            Err(_) if service.source.is_static && matches!(service.source.build, Build::Command { .. }) => {
                String::new()
            }
            Err(_) if service.source.is_static => return Err(Unavailable::OnlyStatic),
            Err(expected) => {
                return Err(Unavailable::Broken(format!(
                    "there is nothing to start; add {expected} or an `entrypoint`"
                )));
            }
        };
        if let Build::Command { script, inputs } = &service.source.build {
            draft.then(script);
            draft.recipe.inputs = if inputs.is_empty() { Inputs::All } else { Inputs::Paths(inputs.clone()) };
        }
        if draft.recipe.script.is_some() {
            draft.set("BUILD_DIR", build_folder.display());
        }
        // A build gets no `env_variables`, but must find its tools where we did.
        if !draft.bin_folders.is_empty()
            || (draft.recipe.script.is_some() && service.variables.values.contains_key("PATH"))
        {
            let path = std::env::join_paths(draft.search_path()).map_err(|_| {
                Unavailable::Broken("a folder's name has a colon, which PATH cannot hold; rename it".into())
            })?;
            draft.set("PATH", path.display());
        }
        Ok(draft.recipe)
    }

    /// The entrypoint's program, if it plainly is not there and no build will make it.
    pub fn missing_program(self, service: &Service) -> Option<String> {
        if self.script.is_some() || !Capabilities::of(service).runs_here {
            return None;
        }
        let words = shlex::split(&self.program.entrypoint)?;
        let program = words.into_iter().find(|word| word != "exec" && !word.contains('='))?;
        let bin_folders = self.program.variables.get("PATH").map(|path| std::env::split_paths(path).collect());
        let draft = Draft {
            service,
            build_folder: Path::new("BUILD_DIR"),
            recipe: self,
            bin_folders: bin_folders.unwrap_or_default(),
        };
        let is_for_shell = program.contains(['$', '(', '{'])
            || ["cd", ".", "set", "export", "if", "for", "while", "ulimit", "umask", "trap"].contains(&&*program);
        let exists = if program.contains('/') { draft.has(&program) } else { draft.find(&program).is_some() };
        (!is_for_shell && !exists).then_some(program)
    }
}

impl Draft<'_> {
    /// Whether the runtime's own build is wanted.
    pub fn builds(&self) -> bool {
        self.service.source.build == Build::ByRuntime
    }

    /// What a command that we supply binds.
    pub fn host(&self) -> &'static str {
        Capabilities::of(self.service).host_to_bind
    }

    pub fn has(&self, name: &str) -> bool {
        self.service.folder.join(name).exists()
    }

    /// A JSON file in the service's folder, or the default if there is none.
    pub fn manifest<T: DeserializeOwned + Default>(&self, name: &str) -> Planned<T> {
        if !self.has(name) {
            return Ok(T::default());
        }
        let text = read_text(&self.service.folder.join(name)).map_err(|problem| problem.to_string())?;
        serde_json::from_str(&text).map_err(|error| format!("{name} is not valid: {error}; correct it"))
    }

    /// The app's own `env_variables` win over it.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.recipe.program.variables.insert(name.into(), value.to_string());
    }

    /// Adds a step to the build.
    pub fn then(&mut self, step: &str) {
        self.recipe.script.get_or_insert_default().extend([step, "\n"]);
    }

    pub fn find(&self, tool: &str) -> Option<PathBuf> {
        self.search_path()
            .map(|folder| folder.join(tool))
            .find(|path| path.is_file() && !path.starts_with(self.build_folder))
    }

    /// `from` is where one gets it.
    pub fn need(&mut self, tool: &str, from: &str) -> Planned<()> {
        let found = self.find(tool).ok_or_else(|| format!("`{tool}` is not on PATH; install {from}"))?;
        self.recipe.tools.push(found);
        Ok(())
    }

    fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        let own = self.service.variables.values.get("PATH").map(Into::into);
        let rest: Vec<_> =
            std::env::split_paths(&own.or_else(|| std::env::var_os("PATH")).unwrap_or_default()).collect();
        self.bin_folders.iter().cloned().chain(rest)
    }
}

/// As one word for the shell. A plain word is left bare, so that the command may skip the shell.
pub(super) fn quoted(text: impl AsRef<Path>) -> String {
    let text = text.as_ref().to_string_lossy();
    shlex::try_quote(&text).unwrap_or_default().into()
}

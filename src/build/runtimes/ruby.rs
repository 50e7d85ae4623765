//! Bundler, and Rails or Rack.

use crate::build::draft::{RecipeDraft, StartWith};
use crate::build::error::PlanError;
use crate::build::recipe::Inputs;

/// The names of Bundler's two files.
#[derive(Clone, Copy)]
struct BundlerFiles {
    gemfile: &'static str,
    lock: &'static str,
}

const BUNDLER_FILES: [BundlerFiles; 2] = [
    BundlerFiles { gemfile: "Gemfile", lock: "Gemfile.lock" },
    BundlerFiles { gemfile: "gems.rb", lock: "gems.locked" },
];

pub(super) fn plan(draft: &mut RecipeDraft<'_>) -> Result<StartWith, PlanError> {
    let bundler_files = BUNDLER_FILES.into_iter().find(|files| draft.has(files.gemfile));
    let prefix = if bundler_files.is_some() { "bundle exec " } else { "" };
    let mut command = match draft.given_entrypoint() {
        Some(command) => command.into(),
        None if draft.has("bin/rails") => format!("{prefix}bin/rails server --binding {} --port $PORT", draft.host()),
        None if draft.has("config.ru") => format!("{prefix}rackup --host {} --port $PORT", draft.host()),
        None => return Ok(StartWith::Nothing { expected: "a bin/rails, a config.ru" }),
    };
    if !draft.service.variables.values.contains_key("PIDFILE") {
        command = with_own_pid_file(&command);
    }
    for name in ["RACK_ENV", "RAILS_ENV", "APP_ENV"] {
        draft.set_variable(name, "production");
    }
    for name in ["RAILS_MAX_THREADS", "PUMA_MAX_THREADS"] {
        draft.set_variable(name, draft.service.slots);
    }
    if let Some(files) = bundler_files
        && draft.wants_runtime_build()
    {
        install_gems(draft, files)?;
    }
    Ok(StartWith::Command(command))
}

fn install_gems(draft: &mut RecipeDraft<'_>, BundlerFiles { gemfile, lock }: BundlerFiles) -> Result<(), PlanError> {
    draft.require_tool("ruby", "Ruby")?;
    draft.require_tool("bundle", "Bundler")?;
    // Bundler writes a missing lock file beside the Gemfile, so it is given a Gemfile in the build folder.
    if !draft.has(lock) {
        draft.add_step(&format!(
            r#"ruby -e 'puts "eval_gemfile " + File.expand_path("{gemfile}").inspect' > "$BUNDLE_GEMFILE""#
        ));
        draft.set_variable("BUNDLE_GEMFILE", draft.build_folder.join("Gemfile").display());
    }
    draft.add_step("bundle check || bundle install");
    draft.recipe.inputs = Inputs::Paths(vec![gemfile.into(), lock.into(), ".ruby-version".into(), ".bundle".into()]);
    draft.set_variable("GEM_HOME", draft.build_folder.join("gems").display());
    draft.set_variable("BUNDLE_WITHOUT", "development:test");
    draft.bin_folders.push(draft.build_folder.join("gems/bin"));
    Ok(())
}

/// Rails will not start while the process in its pid file lives, and all instances share a folder.
fn with_own_pid_file(command: &str) -> String {
    let mut words: Vec<_> = command.split(' ').collect();
    let rails = words.windows(2).position(|pair| pair[0].ends_with("rails") && matches!(pair[1], "server" | "s"));
    // The option goes first, so that a `--pid` in the command wins.
    if let Some(index) = rails {
        words.insert(index + 2, "--pid $TMPDIR/server-$PORT.pid");
    }
    words.join(" ")
}

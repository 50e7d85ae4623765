//! Bundler, and Rails or Rack.

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned};

pub(super) fn plan(draft: &mut Draft<'_>, given: Option<&str>) -> Planned<Entrypoint> {
    let manifest =
        [("Gemfile", "Gemfile.lock"), ("gems.rb", "gems.locked")].into_iter().find(|(gemfile, _)| draft.has(gemfile));
    let bundled = if manifest.is_some() { "bundle exec " } else { "" };
    let command: String = match given {
        Some(command) => command.into(),
        None if draft.has("bin/rails") => format!("{bundled}bin/rails server --binding {} --port $PORT", draft.host()),
        None if draft.has("config.ru") => format!("{bundled}rackup --host {} --port $PORT", draft.host()),
        None => return Ok(Err("a bin/rails, a config.ru")),
    };
    let command =
        if draft.service.variables.values.contains_key("PIDFILE") { command } else { with_own_pid_file(&command) };
    for name in ["RACK_ENV", "RAILS_ENV", "APP_ENV"] {
        draft.set(name, "production");
    }
    for name in ["RAILS_MAX_THREADS", "PUMA_MAX_THREADS"] {
        draft.set(name, draft.service.slots);
    }
    let Some((gemfile, lock)) = manifest.filter(|_| draft.builds()) else { return Ok(Ok(command)) };

    draft.need("ruby", "Ruby")?;
    draft.need("bundle", "Bundler")?;
    // Bundler writes a missing lock file beside the Gemfile, so it gets one that stands elsewhere.
    if !draft.has(lock) {
        draft.then(&format!(
            r#"ruby -e 'puts "eval_gemfile " + File.expand_path("{gemfile}").inspect' > "$BUNDLE_GEMFILE""#
        ));
        draft.set("BUNDLE_GEMFILE", draft.build_folder.join("Gemfile").display());
    }
    draft.then("bundle check || bundle install");
    draft.recipe.inputs = Inputs::Paths([gemfile, lock, ".ruby-version", ".bundle"].map(Into::into).into());
    draft.set("GEM_HOME", draft.build_folder.join("gems").display());
    draft.set("BUNDLE_WITHOUT", "development:test");
    draft.bin_folders.push(draft.build_folder.join("gems/bin"));
    Ok(Ok(command))
}

/// Rails will not start while the process in its pid file lives, and all instances share a folder.
fn with_own_pid_file(command: &str) -> String {
    let mut words: Vec<_> = command.split(' ').collect();
    let rails = words.windows(2).position(|pair| pair[0].ends_with("rails") && matches!(pair[1], "server" | "s"));
    // One that the command gives comes later, and wins.
    if let Some(index) = rails {
        words.insert(index + 2, "--pid $TMPDIR/server-$PORT.pid");
    }
    words.join(" ")
}

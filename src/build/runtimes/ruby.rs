//! Bundler, and Rails or Rack.

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned};

pub(super) fn plan(draft: &mut Draft<'_>, given: Option<&str>) -> Planned<Entrypoint> {
    let manifest =
        [("Gemfile", "Gemfile.lock"), ("gems.rb", "gems.locked")].into_iter().find(|(gemfile, _)| draft.has(gemfile));
    let bundled = if manifest.is_some() { "bundle exec " } else { "" };
    let command = match given {
        Some(command) => command.into(),
        None if draft.has("bin/rails") => format!("{bundled}bin/rails server --binding {} --port $PORT", draft.host()),
        None if draft.has("config.ru") => format!("{bundled}rackup --host {} --port $PORT", draft.host()),
        None => return Ok(Err("a bin/rails, a config.ru")),
    };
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

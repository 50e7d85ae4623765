//! An executable jar: one that is there, or one that Maven or Gradle makes.

use super::Entrypoint;
use crate::build::recipe::{Draft, Inputs, Planned, quoted};

/// Google's plugins keep `app.yaml` here, below the project.
const PLUGIN_FOLDER: &str = "src/main/appengine";

pub(super) fn plan(draft: &mut Draft<'_>, given: Option<&str>) -> Planned<Entrypoint> {
    if let Some(command) = given {
        return Ok(Ok(command.into()));
    }
    let root = if draft.service.folder.ends_with(PLUGIN_FOLDER) { "../../.." } else { "." };
    let in_root = |name: &str| draft.has(&format!("{root}/{name}"));
    if ["WEB-INF", "src/main/webapp/WEB-INF"].iter().any(|folder| in_root(&format!("{folder}/appengine-web.xml"))) {
        return Err(
            "an app with appengine-web.xml needs Google's own Jetty; give an `entrypoint` that starts a server".into(),
        );
    }
    let (tool, wrapper, task, output) = match () {
        () if draft.builds() && in_root("pom.xml") => ("mvn", "mvnw", "--batch-mode -DskipTests package", "target"),
        () if draft.builds() && (in_root("build.gradle") || in_root("build.gradle.kts")) => {
            ("gradle", "gradlew", "--no-daemon assemble", "build/libs")
        }
        () => {
            let folders = [".", "target", "build/libs"].map(|folder| draft.service.folder.join(root).join(folder));
            let files = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
            // The one with its dependencies in it is the largest.
            let jars = files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|kind| kind == "jar"));
            let Some(jar) = jars.max_by_key(|jar| jar.metadata().map_or(0, |jar| jar.len())) else {
                return Ok(Err("an executable jar, a pom.xml"));
            };
            draft.need("java", "a Java runtime")?;
            return Ok(Ok(format!("java -jar {}", quoted(jar))));
        }
    };
    let program = if in_root(wrapper) { format!("sh {wrapper}") } else { tool.into() };
    if program == tool {
        draft.need(tool, "it, or put a built jar beside app.yaml and set `build: false`")?;
    }
    draft.need("java", "a JDK")?;
    // A running JVM keeps the jar that it has open.
    draft.then(&format!(
        "cd {root}\n{program} {task}\nrm -f \"$BUILD_DIR/app.jar\"\ncp \"$(ls -S {output}/*.jar | head -n 1)\" \"$BUILD_DIR/app.jar\""
    ));
    let inputs = [
        "src",
        "pom.xml",
        "build.gradle",
        "build.gradle.kts",
        "settings.gradle",
        "settings.gradle.kts",
        "gradle.properties",
    ];
    let has_modules = !draft.has(&format!("{root}/src"));
    draft.recipe.inputs = if has_modules {
        Inputs::LeftToTool
    } else {
        Inputs::Paths(inputs.map(|name| format!("{root}/{name}").into()).into())
    };
    Ok(Ok(format!("java -jar {}", quoted(draft.build_folder.join("app.jar")))))
}

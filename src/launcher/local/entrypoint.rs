//! Runs an entrypoint as the shell would, without the shell where it has nothing to do.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Pid;

use super::wire::Job;

/// Starts the app as the leader of a new process group.
pub(super) fn spawn(job: &Job, input: OwnedFd, output: OwnedFd) -> io::Result<Pid> {
    std::env::set_current_dir(&job.folder)
        .map_err(|error| io::Error::other(format!("{}: {error}", job.folder.display())))?;
    let start = |program: &str, arguments: &[String]| {
        let mut command = Command::new(program);
        command.args(arguments).envs(&job.variables).env("PWD", &job.folder).process_group(0);
        command.stdin(input.try_clone()?).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()
    };
    let direct = plain_words(&job.entrypoint, &job.variables).and_then(|words| start(words.first()?, &words[1..]).ok());
    // The shell also knows its built-in commands, and how to word "not found".
    let child = direct.map_or_else(|| start("/bin/sh", &["-c".into(), job.entrypoint.clone()]), Ok)?;
    Ok(Pid::from_child(&child))
}

/// The command's words, if it needs nothing of the shell but `$NAME` for a value that is one plain word.
fn plain_words(command: &str, variables: &BTreeMap<String, String>) -> Option<Vec<String>> {
    let mut words = command.split([' ', '\t']).filter(|word| !word.is_empty()).peekable();
    words.next_if_eq(&"exec");
    if words.peek()?.contains('=') {
        return None;
    }
    words.map(|word| expand(word, variables)).collect()
}

fn expand(word: &str, variables: &BTreeMap<String, String>) -> Option<String> {
    let mut parts = word.split('$');
    let mut expanded = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = match part.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len())),
        };
        expanded.extend([variables.get(name)?, rest]);
    }
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    (!expanded.is_empty() && expanded.chars().all(plain)).then_some(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Option<String> {
        let variables =
            [("PORT", "81"), ("TWO", "a b"), ("EMPTY", "")].map(|(name, value)| (name.into(), value.into()));
        plain_words(command, &variables.into()).map(|words| words.join("|"))
    }

    #[test]
    fn plain_commands_skip_the_shell() {
        assert_eq!(words("gunicorn  -b :$PORT main:app").as_deref(), Some("gunicorn|-b|:81|main:app"));
        assert_eq!(words("exec ./app --port=${PORT}0").as_deref(), Some("./app|--port=810"));
    }

    #[test]
    fn anything_else_is_left_to_the_shell() {
        for command in [
            "A=1 app",
            "a && b",
            "a\nb",
            "app 'x'",
            "app *.js",
            "app $TWO",
            "app $EMPTY",
            "app $HOME",
            "app ${PORT:-1}",
            "app $(id)",
            "app ~",
            "app #x",
        ] {
            assert_eq!(words(command), None, "{command}");
        }
    }
}

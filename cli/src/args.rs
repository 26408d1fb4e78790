//! The command line as the peers read it: one dash or two, `-x=v` or `-x v`, and no flag after the first operand.

use hectare_lang::Diagnostic;

use crate::commands::{self, COMMANDS, Command};
use crate::failure::{Failure, Result, failed};
use crate::flags::{Args, Syntax, why_refused};
use crate::process::Environment;
use crate::render::put;

pub enum Invocation {
    Help(String),
    Command { command: &'static Command, args: Args, directory: Option<String> },
}

pub fn parse(mut words: Vec<String>, environment: &Environment) -> Result<Invocation> {
    let directory = words.first().and_then(|word| undashed(word)?.strip_prefix("chdir=")).map(String::from);
    words.drain(..usize::from(directory.is_some()));
    if words.first().is_some_and(|word| matches!(undashed(word), Some("v" | "version"))) {
        words[0] = "version".into();
    }
    let wants_help = words.iter().take_while(|word| *word != "--").any(|word| is_help(word));
    let named: Vec<&str> = words.iter().map(String::as_str).filter(|word| !is_help(word)).collect();
    let matches = COMMANDS.iter().filter(|command| named.starts_with(&command.words()));
    let Some(command) = matches.max_by_key(|command| command.name.len()) else {
        return match named[..] {
            [] | ["help"] => Ok(Invocation::Help(overview(""))),
            [group] if is_group(group) && wants_help => Ok(Invocation::Help(overview(group))),
            _ => Err(unknown_command(&named)),
        };
    };
    if named.len() > 1 && commands::NOT_BUILT.contains(&&*named[..2].join(" ")) {
        return Err(not_built(&named[..2].join(" ")).into());
    }
    if wants_help {
        return Ok(Invocation::Help(help(command)));
    }
    let mut rest = Vec::new();
    for name in [format!("TF_CLI_ARGS_{}", command.name.replace([' ', '-'], "_")), "TF_CLI_ARGS".into()] {
        let invalid = || failed(format!("Invalid {name}"), "It has a quote that is not closed.");
        rest.extend(shlex::split(environment.text(&name).unwrap_or_default()).ok_or_else(invalid)?);
    }
    rest.extend(words.drain(command.words().len()..));
    let args = read_flags(command, rest)?;
    check_operands(command, &args)?;
    Ok(Invocation::Command { command, args, directory })
}

fn read_flags(command: &Command, words: Vec<String>) -> Result<Args> {
    let mut args = Args::default();
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next_if(|word| word.len() > 1 && word.starts_with('-')) {
        let Some(text) = undashed(&word).filter(|text| !text.is_empty()) else { break };
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let flag = command.all_flags().find(|flag| flag.name == name).ok_or_else(|| unknown_flag(command, name))?;
        let next_word = words.next_if(|_| value.is_none() && matches!(flag.syntax, Syntax::Value(_)));
        args.add(*flag, value.or(next_word.as_deref()))?;
    }
    // The peers take this one anywhere.
    args.operands = words.filter(|word| word != "-no-color").collect();
    Ok(args)
}

/// In a command's usage, an operand in brackets is optional and one with dots may be repeated.
fn check_operands(command: &Command, args: &Args) -> Result {
    let usage = command.operands.split_whitespace();
    let fewest = usage.clone().filter(|operand| !operand.starts_with('[')).count();
    let most = if command.operands.contains("...") { usize::MAX } else { usage.count() };
    let summary = match args.operands.len() {
        given if given < fewest => "Too few arguments",
        given if given > most => "Too many arguments",
        _ => return Ok(()),
    };
    let failure = failed(summary, self::usage(command));
    match args.operands.iter().any(|operand| operand.len() > 1 && operand.starts_with('-')) {
        true => Err(failure.hint("options must come before the other arguments")),
        false => Err(failure),
    }
}

fn unknown_flag(command: &Command, name: &str) -> Failure {
    if let Some(reason) = why_refused(command.name, name) {
        return failed(
            "Unsupported option",
            format!("hectare does not implement `{} -{name}`. {reason}", command.name),
        );
    }
    let error = Diagnostic::error("Unsupported option", format!("`hectare {}` has no option -{name}.", command.name));
    let error = error.hint(format!("`hectare {} -help` lists them", command.name));
    error.suggest(&format!("-{name}"), command.all_flags().map(ToString::to_string)).into()
}

fn unknown_command(words: &[&str]) -> Failure {
    let length = if is_group(words[0]) { words.len().min(2) } else { 1 };
    let name = words[..length].join(" ");
    let error = match &*name {
        _ if is_group(&name) => Diagnostic::error("Missing subcommand", overview(&name)),
        _ if commands::NOT_BUILT.contains(&&*name) => not_built(&name),
        _ => Diagnostic::error("Unknown command", format!("hectare has no command `{name}`."))
            .hint("`hectare -help` lists them")
            .suggest(&name, COMMANDS.iter().map(|command| command.name)),
    };
    error.into()
}

fn not_built(name: &str) -> Diagnostic {
    Diagnostic::error("Unsupported command", format!("hectare does not implement `{name}`."))
}

fn overview(group: &str) -> String {
    let mut text = String::from("Usage: hectare [-chdir=DIR] COMMAND [options] [arguments]\n\nCommands:\n");
    for command in COMMANDS.iter().filter(|command| command.name.starts_with(group)) {
        put!(text, "  {:24}{}\n", command.name, command.summary);
    }
    text + "\n`hectare COMMAND -help` lists a command's options.\n"
}

fn help(command: &Command) -> String {
    let mut text = format!("{}\n\n{}.\n\nOptions:\n", usage(command), command.summary);
    for flag in command.all_flags() {
        put!(text, "  {:28}{}\n", flag.usage(), flag.help);
    }
    text
}

fn usage(command: &Command) -> String {
    format!("Usage: hectare {} [options] {}", command.name, command.operands).trim_end().into()
}

fn is_group(word: &str) -> bool {
    COMMANDS.iter().any(|command| command.name.split_once(' ').is_some_and(|(group, _)| group == word))
}

fn is_help(word: &str) -> bool {
    matches!(undashed(word), Some("h" | "help"))
}

fn undashed(word: &str) -> Option<&str> {
    word.strip_prefix("--").or(word.strip_prefix('-'))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hectare_model::Refresh;

    use super::*;
    use crate::flags;

    fn parsed(line: &str) -> Result<(&'static str, Args, Option<String>), String> {
        let environment = Environment::new(vec![("TF_CLI_ARGS_refresh".into(), "-var 'a=two words'".into())]);
        match parse(shlex::split(line).unwrap(), &environment).map_err(|failure| failure.0.to_string())? {
            Invocation::Command { command, args, directory } => Ok((command.name, args, directory)),
            Invocation::Help(text) => Err(text),
        }
    }

    #[test]
    fn flags_are_read_in_every_spelling() {
        let (name, args, directory) = parsed("-chdir=d apply --var a=1 -var=b=2 -refresh=0 -destroy -- -p").unwrap();
        assert_eq!((name, directory.as_deref()), ("apply", Some("d")));
        assert_eq!(args.values(flags::VAR).collect::<Vec<_>>(), ["a=1", "b=2"]);
        assert!(
            args.refresh(flags::REFRESH) == Refresh::Skip && args.is_on(flags::DESTROY) && !args.is_on(flags::JSON)
        );
        assert_eq!(args.operands, ["-p"]);
    }

    #[test]
    fn the_environment_comes_before_the_line() {
        let (_, args, _) = parsed("refresh -var a=1 -lock-timeout=1m30s").unwrap();
        assert_eq!(args.values(flags::VAR).collect::<Vec<_>>(), ["a=two words", "a=1"]);
        assert_eq!(args.duration(flags::LOCK_TIMEOUT).unwrap(), Some(Duration::from_secs(90)));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, message) in [
            ("plan -colour", "has no option -colour"),
            ("plan -out", "Write -out=PATH"),
            ("plan -destroy=maybe", "true or false"),
            ("plan extra", "Too many arguments"),
            ("state mv a.b", "Too few arguments"),
            ("state", "Missing subcommand"),
            ("state lsit", "no command `state lsit`"),
            ("stacks", "does not implement `stacks`"),
            ("plan -policies=p", "does not implement `plan -policies`"),
            ("state migrate", "does not implement `state migrate`"),
            ("state rm -help", "Usage: hectare state rm"),
        ] {
            let found = parsed(line).unwrap_err();
            assert!(found.contains(message), "{line}: {found}");
        }
    }
}

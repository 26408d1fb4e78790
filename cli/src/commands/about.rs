//! What hectare says about itself: `version`, `metadata functions` and `completions`.

use std::collections::{BTreeMap, BTreeSet};

use hectare_lang::functions;
use hectare_model::statefile::TERRAFORM_VERSION;
use serde_json::json;

use super::COMMANDS;
use crate::context::Context;
use crate::failure::{Result, failed};
use crate::flags;
use crate::render::put;
use crate::{install, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn version(context: Context<'_>) -> Result {
    let platform = hectare_install::current_platform();
    let locked = install::locked(context).unwrap_or_default();
    if context.args.is_on(flags::JSON) {
        let selections: BTreeMap<_, _> = locked.iter().map(|it| (it.provider.to_string(), &it.version)).collect();
        return context.ui.print_indented_json(&json!({
            "format_version": "1.0",
            "hectare_version": VERSION,
            "terraform_version": TERRAFORM_VERSION,
            "platform": platform,
            "provider_selections": selections,
            "terraform_outdated": false,
        }));
    }
    // Wrappers such as Terragrunt take the first two words for the dialect and its version.
    let mut text = format!("Terraform v{TERRAFORM_VERSION} compatible: Hectare v{VERSION}\non {platform}\n");
    locked.iter().for_each(|release| put!(text, "+ provider {} v{}\n", release.provider, release.version));
    context.ui.print(&text)
}

pub async fn functions(context: Context<'_>) -> Result {
    require_json(context)?;
    context.ui.print_json(&json::schemas::built_in_functions(functions::all()))
}

pub fn require_json(context: Context) -> Result {
    if context.args.is_on(flags::JSON) { Ok(()) } else { Err(failed("Missing option", "This command needs -json.")) }
}

pub async fn completions(context: Context<'_>) -> Result {
    context.ui.print(&match &*context.args.operands[0] {
        "bash" => bash(),
        "zsh" => zsh(),
        "fish" => fish(),
        other => {
            return Err(failed(
                "Unsupported shell",
                format!("There are scripts for bash, zsh and fish, not {other:?}."),
            ));
        }
    })
}

/// What may follow each start of a command line; longer starts come first.
fn continuations() -> Vec<(String, String)> {
    let mut next = BTreeMap::<String, BTreeSet<String>>::new();
    for command in COMMANDS {
        let words = command.words();
        for (at, word) in words.iter().enumerate() {
            next.entry(words[..at].join(" ")).or_default().insert(word.to_string());
        }
        next.entry(command.name.into()).or_default().extend(command.all_flags().map(ToString::to_string));
    }
    next.into_iter().rev().map(|(start, words)| (start, Vec::from_iter(words).join(" "))).collect()
}

/// The arms of a `case` over the words so far, for bash and zsh.
fn cases() -> String {
    let arm = |(start, words): (String, String)| {
        let pattern = if start.is_empty() { "*".into() } else { format!("'{start} '*") };
        format!("    {pattern}) next='{words}' ;;\n")
    };
    continuations().into_iter().map(arm).collect()
}

fn bash() -> String {
    format!(
        "_hectare() {{\n  local next\n  case \"${{COMP_WORDS[*]:1:COMP_CWORD-1}} \" in\n{}  esac\n  \
         COMPREPLY=($(compgen -W \"$next\" -- \"${{COMP_WORDS[COMP_CWORD]}}\"))\n}}\n\
         complete -o default -F _hectare hectare\n",
        cases()
    )
}

fn zsh() -> String {
    format!(
        "_hectare() {{\n  local next\n  case \"${{words[2,CURRENT-1]}} \" in\n{}  esac\n  \
         compadd -- ${{=next}} || _files\n}}\n\
         (( $+functions[compdef] )) || {{ autoload -U compinit && compinit }}\ncompdef _hectare hectare\n",
        cases()
    )
}

fn fish() -> String {
    let mut script = String::from("function __hectare\n  switch (string join ' ' -- (commandline -opc)[2..] '')\n");
    for (start, words) in continuations() {
        put!(script, "    case '{start}{}*'\n      printf '%s\\n' {words}\n", if start.is_empty() { "" } else { " " });
    }
    script + "  end\nend\ncomplete -c hectare -a '(__hectare)'\n"
}

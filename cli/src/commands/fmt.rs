//! `fmt`.

use std::fs;
use std::path::{Path, PathBuf};

use hectare_lang::{Diagnostics, Sources, add_text};
use similar::TextDiff;

use crate::context::Context;
use crate::failure::{Failure, Result, cannot, read_file};
use crate::flags;
use crate::render::diagnostic::Quotable;

const ENDINGS: [&str; 7] = [".tf", ".tofu", ".tfvars", ".tftest.hcl", ".tofutest.hcl", ".tfmock.hcl", ".tfquery.hcl"];
const STDIN: &str = "-";

/// As in the peers: 2 if a file could not be formatted, and with `-check` 3 if one differs.
pub async fn fmt(context: Context<'_>) -> Result<u8> {
    let Context { args, ui, .. } = context;
    let mut code = 0;
    let here = [".".to_string()];
    for target in if args.operands.is_empty() { &here[..] } else { &args.operands } {
        let mut note = |result: Result<Verdict>| match result {
            Ok(Verdict::Differs) if code == 0 && args.is_on(flags::CHECK) => code = 3,
            Ok(_) => {}
            Err(failure) => {
                ui.report(failure.0);
                code = 2;
            }
        };
        match files(Path::new(target), context) {
            Ok(paths) => paths.iter().for_each(|path| note(format(path, context))),
            Err(failure) => note(Err(failure)),
        }
    }
    Ok(code)
}

enum Verdict {
    Same,
    Differs,
}

fn files(target: &Path, context: Context) -> Result<Vec<PathBuf>> {
    let is_known = |path: &Path| ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending));
    if target == Path::new(STDIN) || !target.is_dir() && is_known(target) {
        return Ok(vec![target.into()]);
    }
    if target.is_file() {
        return Err(cannot("format", target, format!("only these files can be formatted: {}", ENDINGS.join(", "))));
    }
    let depth = if context.args.is_on(flags::RECURSIVE) { usize::MAX } else { 1 };
    let walk = walkdir::WalkDir::new(target).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
    let mut paths = Vec::new();
    for entry in walk.filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
        let path = entry.map_err(|error| cannot("read", target, error))?.into_path();
        if is_known(&path) && !path.is_dir() {
            paths.push(path.strip_prefix(".").unwrap_or(&path).into());
        }
    }
    Ok(paths)
}

fn format(path: &Path, Context { args, ui, .. }: Context) -> Result<Verdict> {
    let is_stdin = path == Path::new(STDIN);
    let name = if is_stdin { "<stdin>".into() } else { path.to_string_lossy() };
    let bytes = if is_stdin { ui.read_stdin()? } else { read_file(path)? };
    let mut sources = Sources::default();
    let file = add_text(&mut sources, &name, bytes.clone()).map_err(Diagnostics::from);
    let formatted = file.and_then(|file| hectare_lang::format(sources.text(file), file));
    // Nothing here says which values of a variables file are sensitive.
    let secret = sources.ids().filter(|_| name.ends_with(".tfvars")).collect();
    ui.quote_from(Quotable { sources, secret });
    let formatted = formatted.map_err(Failure)?;
    if is_stdin && !args.is_on(flags::CHECK) && !args.is_on(flags::DIFF) {
        ui.print(&formatted)?;
    }
    if formatted.as_bytes() == bytes {
        return Ok(Verdict::Same);
    }
    if !is_stdin && !args.is_off(flags::LIST) {
        ui.say(&name)?;
    }
    if !is_stdin && !args.is_off(flags::WRITE) && !args.is_on(flags::CHECK) {
        fs::write(path, &formatted).map_err(|error| cannot("write", path, error))?;
    }
    if args.is_on(flags::DIFF) {
        let original = String::from_utf8_lossy(&bytes);
        let old = format!("old/{name}");
        let new = format!("new/{name}");
        ui.print(&TextDiff::from_lines(&*original, &formatted).unified_diff().header(&old, &new).to_string())?;
    }
    Ok(Verdict::Differs)
}

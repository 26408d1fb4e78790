//! Functions of paths and files.

use std::io::{self, ErrorKind};

use hectare_value::{Type, Value};

use super::call::{Call, CallError, Function, FunctionResult, string};
use super::encoding::to_base64;
use super::{FileKind, Host, Pattern, Withheld};

pub(super) fn functions() -> Vec<Function> {
    let of_path = |name, returns, body| Function::new(name, [string("path")], returns, body);
    vec![
        of_path("abspath", Type::String, abspath),
        of_path("basename", Type::String, basename),
        of_path("dirname", Type::String, |call| Ok(clean_path(call.str(0)?.trim_end_matches(|c| c != '/')).into())),
        of_path("pathexpand", Type::String, |call| expand_home(call.str(0)?, call.host).map(Value::from)),
        of_path("file", Type::String, file),
        of_path("filebase64", Type::String, |call| to_base64(&file_bytes(call)?)),
        of_path("fileexists", Type::Bool, fileexists),
        Function::new("fileset", [string("path"), string("pattern")], Type::set(Type::String), fileset),
    ]
}

/// The shortest path that names the same place, judging by the text alone.
pub fn clean_path(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if is_absolute || parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    match parts.join("/") {
        joined if is_absolute => format!("/{joined}"),
        joined if joined.is_empty() => ".".to_owned(),
        joined => joined,
    }
}

fn expand_home(path: &str, host: &dyn Host) -> Result<String, CallError> {
    match path.strip_prefix('~') {
        None => Ok(path.to_owned()),
        Some(rest) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
            let home = host.home().ok_or_else(|| CallError::at(0, "cannot expand ~: the home folder is not known"))?;
            Ok(clean_path(&format!("{home}/{rest}")))
        }
        Some(_) => Err(CallError::at(0, "cannot expand user-specific home dir")),
    }
}

fn abspath(call: &Call<'_>) -> FunctionResult {
    let path = call.str(0)?;
    let base = if path.starts_with('/') { "" } else { call.host.cwd() };
    Ok(clean_path(&format!("{base}/{path}")).into())
}

fn basename(call: &Call<'_>) -> FunctionResult {
    let path = call.str(0)?;
    Ok(path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" }).into())
}

fn path_argument(call: &Call<'_>) -> Result<String, CallError> {
    Ok(clean_path(&expand_home(call.str(0)?, call.host)?))
}

fn unreadable(call: &Call<'_>, path: &str, error: &io::Error) -> CallError {
    if let Some(withheld) = Withheld::of(error) {
        let why = if call.has_secrets() { Withheld::UNNAMED } else { &withheld.0 };
        return CallError::withheld(0, why);
    }
    let message = match error.kind() {
        ErrorKind::NotFound => format!(
            "no file exists at {}; this function reads only files that are there before the run, not those a resource creates",
            call.quote(path)
        ),
        _ => format!("cannot read {}: {}", call.quote(path), call.show(error)),
    };
    CallError::at(0, message)
}

pub(super) fn file_bytes(call: &Call<'_>) -> Result<Vec<u8>, CallError> {
    let path = path_argument(call)?;
    call.host.read_file(&path).map_err(|error| unreadable(call, &path, &error))
}

fn file(call: &Call<'_>) -> FunctionResult {
    let path = call.str(0)?;
    String::from_utf8(file_bytes(call)?).map(Value::from).map_err(|_| {
        CallError::at(
            0,
            format!(
                "contents of {} are not valid UTF-8; use filebase64 or a hash such as filesha256",
                call.quote(path)
            ),
        )
    })
}

fn fileexists(call: &Call<'_>) -> FunctionResult {
    let path = path_argument(call)?;
    match call.host.file_kind(&path) {
        Ok(FileKind::File) => Ok(true.into()),
        Ok(FileKind::Directory) => Err(CallError::at(0, format!("{} is a directory, not a file", call.quote(&path)))),
        Ok(FileKind::Other) => Err(CallError::at(0, format!("{} is not a regular file", call.quote(&path)))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false.into()),
        Err(error) => Err(unreadable(call, &path, &error)),
    }
}

fn fileset(call: &Call<'_>) -> FunctionResult {
    // As in the peers, the path is part of the pattern.
    let base = clean_path(call.str(0)?);
    let pattern = clean_path(&format!("{base}/{}", call.str(1)?));
    // Only the folder that the pattern spells out is searched.
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    let (folder, glob) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
    let matcher = Pattern::new(glob)
        .ok_or_else(|| CallError::at(1, format!("syntax error in pattern {}", call.quote(&pattern))))?;
    let searched = clean_path(folder);
    let names = match call.host.list_files(&searched, &matcher) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        listed => listed.map_err(|error| unreadable(call, &searched, &error))?,
    };
    let found = names.iter().filter(|name| matcher.matches(name));
    Ok(Value::set(Type::String, found.map(|name| relative_path(&base, &format!("{folder}{name}")).into()).collect()))
}

/// The way from the folder `base` to `path`. Both are clean.
fn relative_path(base: &str, path: &str) -> String {
    let base: Vec<_> = base.split_terminator('/').filter(|part| *part != ".").collect();
    let shared = base.iter().zip(path.split('/')).take_while(|(a, b)| *a == b).count();
    std::iter::repeat_n("..", base.len() - shared).chain(path.split('/').skip(shared)).collect::<Vec<_>>().join("/")
}

//! The language from text to values, through the crate's public interface.

mod bodies;
mod evaluation;
mod formatting;
mod functions;
mod parsing;
mod properties;
mod recordings;
mod yaml;

use std::cell::Cell;
use std::io;
use std::time::SystemTime;

use hectare_lang::functions::{FileKind, Host, Pattern, Phase};
use hectare_lang::{Cache, Diagnostic, Diagnostics, FileId, Memo, Scope, Traversal, evaluate, parse_expression};
use hectare_value::{Marks, Type, Value};

/// Knows `unknown`, `secret`, `list` (whose uses it counts) and `count.index`. A file's text is its path.
#[derive(Default)]
struct World {
    memo: Memo,
    cache: Cache,
    index: Cell<i64>,
    list_uses: Cell<usize>,
    random: Cell<u8>,
}

fn run(text: &str) -> Result<Value, Diagnostics> {
    evaluate(&parse_expression(text, FileId(0))?, &World::default())
}

/// Runs `test` with the stack that the binaries give to evaluation.
fn with_main_stack(test: fn()) {
    std::thread::Builder::new().stack_size(8 << 20).spawn(test).unwrap().join().unwrap();
}

impl Scope for World {
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        match traversal.root.as_str() {
            "unknown" => Ok((Value::unknown(Type::String), 0)),
            "secret" => Ok((Value::from("hunter2").with_marks(Marks::SENSITIVE), 0)),
            "count" => Ok((Value::int(self.index.get()), 1)),
            "list" => {
                self.list_uses.set(self.list_uses.get() + 1);
                Ok((run("[{ id = \"a\" }, { id = \"b\" }]").unwrap(), 0))
            }
            _ => Err(Diagnostic::error("Undeclared", "")),
        }
    }

    fn host(&self) -> &dyn Host {
        self
    }

    fn memo(&self) -> Option<&Memo> {
        Some(&self.memo)
    }

    fn cache(&self) -> Option<&Cache> {
        Some(&self.cache)
    }
}

impl Host for World {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(path.into())
    }

    fn file_kind(&self, _path: &str) -> io::Result<FileKind> {
        Ok(FileKind::File)
    }

    fn list_files(&self, _directory: &str, _: &Pattern) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn cwd(&self) -> &str {
        "/"
    }

    fn home(&self) -> Option<&str> {
        None
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(self.random.replace(self.random.get() + 1));
    }

    fn phase(&self) -> Phase {
        Phase::Apply { timestamp: SystemTime::UNIX_EPOCH }
    }
}

//! What the engine sees of the outside in a simulation: no files, a clock that stands still, and seeded randomness.

use std::cell::RefCell;
use std::io;
use std::time::SystemTime;

use hectare_engine::Environment;
use hectare_lang::functions::{FileKind, Pattern};
use rand::RngCore;
use rand::rngs::StdRng;

pub struct Seeded(pub RefCell<StdRng>);

impl Environment for Seeded {
    fn read_file(&self, _: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_kind(&self, _: &str) -> io::Result<FileKind> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list_files(&self, _: &str, _: &Pattern) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.0.borrow_mut().fill_bytes(bytes);
    }
}

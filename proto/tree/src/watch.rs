//! Hears from the kernel which paths of a copy have changed, so that looking for changes costs what has changed.

/// A path where something has happened.
pub(super) struct Change {
    pub path: String,
    /// It has come or gone, with all that it holds.
    pub is_replaced: bool,
}

pub(super) use platform::Watcher;

#[cfg(target_os = "linux")]
mod platform {
    use std::collections::HashMap;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Change;

    pub struct Watcher {
        queue: OwnedFd,
        /// The path in the tree of each watch.
        paths: HashMap<i32, String>,
    }

    impl Watcher {
        pub fn new() -> io::Result<Watcher> {
            Ok(Watcher { queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, paths: HashMap::new() })
        }

        /// Watches a folder and what lies directly in it. It fails at the system's limit.
        pub fn add(&mut self, place: &Path, path: &str) -> io::Result<()> {
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
            let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
            let watch = inotify::add_watch(&self.queue, place, writes | names | WatchFlags::DONT_FOLLOW)?;
            self.paths.insert(watch, path.into());
            Ok(())
        }

        /// What has happened since the last call. None if some of it is not known.
        pub fn changes(&mut self) -> Option<Vec<Change>> {
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(&self.queue, &mut buffer);
            let mut changes = Vec::new();
            let mut is_complete = true;
            loop {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(error) => return (is_complete && error == Errno::AGAIN).then_some(changes),
                };
                is_complete &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let Some(folder) = self.paths.get(&event.wd()) else { continue };
                let names = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
                let is_gone = event.events().contains(ReadFlags::IGNORED);
                changes.push(Change { path: folder.clone(), is_replaced: is_gone });
                match event.file_name().map(|name| name.to_str()) {
                    Some(Ok(name)) => changes.push(Change {
                        path: format!("{folder}/{name}"),
                        is_replaced: event.events().intersects(names),
                    }),
                    Some(Err(_)) => is_complete = false,
                    None if is_gone => drop(self.paths.remove(&event.wd())),
                    None => {}
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::io;
    use std::path::Path;

    use super::Change;

    pub enum Watcher {}

    impl Watcher {
        pub fn new() -> io::Result<Watcher> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn add(&mut self, _: &Path, _: &str) -> io::Result<()> {
            match *self {}
        }

        pub fn changes(&mut self) -> Option<Vec<Change>> {
            match *self {}
        }
    }
}

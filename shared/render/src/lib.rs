//! What people read: plans, states, values, progress and diagnostics laid out as the peers do, timelines, and the page.

pub mod diagnostic;
mod diff;
pub mod numbers;
pub mod page;
pub mod plan;
pub mod progress;
pub mod secrets;
pub mod state;
pub mod timeline;
pub mod value;

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();
pub const GREY: Style = AnsiColor::BrightBlack.on_default();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    On,
    Off,
}

pub struct Painted<T>(Style, T);

impl Colour {
    pub fn paint<T: Display>(self, style: Style, text: T) -> Painted<T> {
        Painted(if self == Colour::On { style } else { Style::new() }, text)
    }
}

impl<T: Display> Display for Painted<T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Painted(style, text) = self;
        if style.is_plain() { text.fmt(f) } else { write!(f, "{style}{text}{style:#}") }
    }
}

/// `write!` to a `String`, which cannot fail.
#[macro_export]
macro_rules! put {
    ($text:expr, $($format:tt)*) => {{
        use std::fmt::Write as _;
        let _ = write!($text, $($format)*);
    }};
}

/// `1 block`, `2 blocks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

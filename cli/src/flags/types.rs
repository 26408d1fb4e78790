//! The types of flags. Each wraps a [`Flag`], and only the matching method of `Args` takes it.

use std::ops::Deref;
use std::{fmt, slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    pub name: &'static str,
    pub syntax: Syntax,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `-name`, `-name=true` or `-name=false`.
    Switch,
    /// A switch that also takes `=changed`.
    Refresh,
    /// `-name=VALUE` or `-name VALUE`. The text is what help calls the value.
    Value(&'static str),
}

/// Flags that several commands take together.
pub struct Group(pub(super) &'static [Flag]);

impl Flag {
    /// The flag as help shows it: `-lock` or `-out=PATH`.
    pub fn usage(&self) -> String {
        match self.syntax {
            Syntax::Value(placeholder) => format!("{self}={placeholder}"),
            Syntax::Switch | Syntax::Refresh => self.to_string(),
        }
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "-{}", self.name)
    }
}

impl Group {
    pub const fn all(&self) -> &'static [Flag] {
        self.0
    }
}

macro_rules! flag_types {
    ($($(#[$doc:meta])* $ty:ident($($placeholder:ident)?) => $syntax:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $ty(pub(super) Flag);

        impl $ty {
            pub(super) const fn new(name: &'static str, $($placeholder: &'static str,)? help: &'static str) -> $ty {
                $ty(Flag { name, syntax: $syntax, help })
            }

            #[allow(dead_code, reason = "only some types have flags in a constant list")]
            pub const fn flag(&'static self) -> &'static Flag {
                &self.0
            }

            /// Lets the table of commands list a flag as it lists a [`Group`].
            #[allow(dead_code, reason = "a type may have flags only in groups")]
            pub const fn all(&'static self) -> &'static [Flag] {
                slice::from_ref(&self.0)
            }
        }

        impl Deref for $ty {
            type Target = Flag;

            fn deref(&self) -> &Flag {
                &self.0
            }
        }
    )*};
}

flag_types! {
    /// A flag that is on, off or not given.
    Switch() => Syntax::Switch;
    /// The type of `-refresh`, which has three settings.
    RefreshSwitch() => Syntax::Refresh;
    /// A flag with one value. If it is repeated, the last value counts.
    Text(placeholder) => Syntax::Value(placeholder);
    /// A flag that may be repeated, and whose values all count.
    List(placeholder) => Syntax::Value(placeholder);
    /// A flag whose value is a whole number above zero.
    Number(placeholder) => Syntax::Value(placeholder);
    /// A flag whose value is a duration, such as `1m30s`.
    Timeout(placeholder) => Syntax::Value(placeholder);
}

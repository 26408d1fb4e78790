//! A safe face on libyaml's parser. The peers use a port of it, and it accepts common layouts that stricter parsers
//! refuse, such as a closing bracket at the start of a line.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

pub(super) struct Parser<'a> {
    /// From a `Box`. The parser points to itself, so it must not move.
    raw: NonNull<unsafe_libyaml::yaml_parser_t>,
    text: PhantomData<&'a str>,
    /// The line and column of the last event or error.
    pub place: (u64, u64),
}

#[derive(PartialEq)]
pub(super) enum Event {
    /// The start or end of the stream.
    Stream,
    /// The start or end of a document.
    Document,
    Alias(String),
    Node {
        content: Content,
        anchor: Option<String>,
        tag: Option<String>,
    },
    /// Of a sequence or a mapping.
    End,
}

#[derive(PartialEq)]
pub(super) enum Content {
    Scalar(String, Style),
    Sequence,
    Mapping,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Plain,
    Quoted,
    Block,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Parser<'a> {
        let raw = NonNull::from(Box::leak(Box::new(MaybeUninit::<unsafe_libyaml::yaml_parser_t>::uninit()))).cast();
        // SAFETY: `raw` has room for a parser, whose setup cannot fail, and `text` outlives it.
        unsafe {
            _ = unsafe_libyaml::yaml_parser_initialize(raw.as_ptr());
            unsafe_libyaml::yaml_parser_set_input_string(raw.as_ptr(), text.as_ptr(), text.len() as u64);
        }
        Parser { raw, text: PhantomData, place: (1, 1) }
    }

    pub fn next(&mut self) -> Result<Event, String> {
        let mut event = MaybeUninit::uninit();
        // SAFETY: the parser is set up. It fills the event on success, and its `problem` on failure.
        let (outcome, mark) = unsafe {
            if unsafe_libyaml::yaml_parser_parse(self.raw.as_ptr(), event.as_mut_ptr()).ok {
                let copied = (Ok(copy_event(event.assume_init_ref())), event.assume_init_ref().start_mark);
                unsafe_libyaml::yaml_event_delete(event.as_mut_ptr());
                copied
            } else {
                let parser = self.raw.as_ref();
                (Err(copy_text(parser.problem.cast()).unwrap_or_default()), parser.problem_mark)
            }
        };
        self.place = (mark.line + 1, mark.column + 1);
        outcome
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: the parser was set up in `new`, in memory from a `Box`, and is not used again.
        unsafe {
            unsafe_libyaml::yaml_parser_delete(self.raw.as_ptr());
            drop(Box::from_raw(self.raw.cast::<MaybeUninit<unsafe_libyaml::yaml_parser_t>>().as_ptr()));
        }
    }
}

/// `event` must come from the parser.
unsafe fn copy_event(event: &unsafe_libyaml::yaml_event_t) -> Event {
    // SAFETY: each arm reads the member of the union that the event's type names.
    unsafe {
        let node = |content, anchor: *mut u8, tag: *mut u8| Event::Node {
            content,
            anchor: copy_text(anchor),
            tag: copy_text(tag),
        };
        match event.type_ {
            unsafe_libyaml::YAML_DOCUMENT_START_EVENT | unsafe_libyaml::YAML_DOCUMENT_END_EVENT => Event::Document,
            unsafe_libyaml::YAML_SEQUENCE_END_EVENT | unsafe_libyaml::YAML_MAPPING_END_EVENT => Event::End,
            unsafe_libyaml::YAML_ALIAS_EVENT => Event::Alias(copy_text(event.data.alias.anchor).unwrap_or_default()),
            unsafe_libyaml::YAML_SEQUENCE_START_EVENT => {
                node(Content::Sequence, event.data.sequence_start.anchor, event.data.sequence_start.tag)
            }
            unsafe_libyaml::YAML_MAPPING_START_EVENT => {
                node(Content::Mapping, event.data.mapping_start.anchor, event.data.mapping_start.tag)
            }
            unsafe_libyaml::YAML_SCALAR_EVENT => {
                let scalar = event.data.scalar;
                let text = String::from_utf8_lossy(std::slice::from_raw_parts(scalar.value, scalar.length as usize));
                let style = match scalar.style {
                    unsafe_libyaml::YAML_SINGLE_QUOTED_SCALAR_STYLE
                    | unsafe_libyaml::YAML_DOUBLE_QUOTED_SCALAR_STYLE => Style::Quoted,
                    unsafe_libyaml::YAML_LITERAL_SCALAR_STYLE | unsafe_libyaml::YAML_FOLDED_SCALAR_STYLE => {
                        Style::Block
                    }
                    _ => Style::Plain,
                };
                node(Content::Scalar(text.into_owned(), style), scalar.anchor, scalar.tag)
            }
            _ => Event::Stream,
        }
    }
}

/// `text` must be null or a C string.
unsafe fn copy_text(text: *const u8) -> Option<String> {
    // SAFETY: as required of the caller.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text.cast()) }.to_string_lossy().into_owned())
}

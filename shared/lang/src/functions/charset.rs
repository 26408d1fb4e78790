//! Character encodings by their IANA names. encoding_rs follows the web, which gives some names another meaning.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_874, WINDOWS_1252, WINDOWS_1254};

pub(super) enum Charset {
    /// The first so many code points of Unicode, one byte each.
    Prefix(u32),
    /// Big-endian, unless a byte order mark says otherwise.
    Utf16WithMark,
    /// ISO-8859-9, which is windows-1254 with control characters from 0x80 to 0x9f.
    Latin5,
    /// A code page, whose unused bytes the web reads as control characters.
    Windows(&'static Encoding),
    Web(&'static Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Option<Charset> {
        let name = name.trim().to_ascii_lowercase();
        let web = match name.as_str() {
            "csutf8" => encoding_rs::UTF_8,
            "csutf16le" => UTF_16LE,
            "csutf16be" => UTF_16BE,
            "us-ascii" | "us" | "iso646-us" | "ansi_x3.4-1968" | "csascii" | "cp367" | "ibm367" => {
                return Some(Charset::Prefix(0x80));
            }
            "utf-16" | "csutf16" => return Some(Charset::Utf16WithMark),
            // Labels of the web that IANA lacks, or that name another encoding there.
            "ascii" | "utf8" | "unicode" | "ucs-2" | "sjis" | "shift-jis" | "gb2312" | "cp1250" | "cp1251"
            | "cp1252" => return None,
            _ if name.starts_with("x-") || name.starts_with("iso8859") => return None,
            "cp936" | "ms936" | "windows-936" => encoding_rs::GBK,
            _ => Encoding::for_label_no_replacement(name.as_bytes())?,
        };
        match web {
            _ if name.starts_with("windows-") && web.is_single_byte() => Some(Charset::Windows(web)),
            _ if web == WINDOWS_1252 => Some(Charset::Prefix(0x100)),
            _ if web == WINDOWS_1254 => Some(Charset::Latin5),
            _ => (web != WINDOWS_874).then_some(Charset::Web(web)),
        }
    }

    pub fn encode(&self, text: &str) -> Option<Vec<u8>> {
        match *self {
            Charset::Prefix(end) => text.chars().map(|c| ((c as u32) < end).then_some(c as u8)).collect(),
            Charset::Utf16WithMark => Charset::Web(UTF_16BE).encode(&format!("\u{feff}{text}")),
            Charset::Latin5 => Charset::Web(WINDOWS_1254).encode(text).filter(|bytes| !bytes.iter().any(is_c1_control)),
            Charset::Windows(web) => Charset::Web(web).encode(text).filter(|_| !has_c1_control(text)),
            Charset::Web(web) if web == UTF_16BE => Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Charset::Web(web) if web == UTF_16LE => Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Charset::Web(web) => {
                let (bytes, _, had_errors) = web.encode(text);
                (!had_errors).then(|| bytes.into_owned())
            }
        }
    }

    pub fn decode(&self, bytes: &[u8]) -> Option<String> {
        match (self, bytes) {
            (Charset::Prefix(end), _) => {
                bytes.iter().map(|byte| (u32::from(*byte) < *end).then_some(char::from(*byte))).collect()
            }
            (Charset::Utf16WithMark, [0xff, 0xfe, rest @ ..]) => Charset::Web(UTF_16LE).decode(rest),
            (Charset::Utf16WithMark, [0xfe, 0xff, rest @ ..] | rest) => Charset::Web(UTF_16BE).decode(rest),
            (Charset::Latin5, _) => {
                Charset::Web(WINDOWS_1254).decode(bytes).filter(|_| !bytes.iter().any(is_c1_control))
            }
            (Charset::Windows(web), _) => Charset::Web(web).decode(bytes).filter(|text| !has_c1_control(text)),
            (Charset::Web(web), _) => web.decode_without_bom_handling_and_without_replacement(bytes).map(Into::into),
        }
    }
}

fn has_c1_control(text: &str) -> bool {
    text.contains(|c| ('\u{80}'..'\u{a0}').contains(&c))
}

fn is_c1_control(byte: &u8) -> bool {
    (0x80..0xa0).contains(byte)
}

//! The results of tests as JUnit XML, which CI systems show.

use std::io;

use quick_xml::events::BytesText;

use crate::report::{FileReport, RunReport, Verdict};

type Writer = quick_xml::Writer<Vec<u8>>;

pub fn document(files: &[FileReport]) -> io::Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(b"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".into(), b' ', 2);
    xml.create_element("testsuites").write_inner_content(|xml| files.iter().try_for_each(|file| suite(xml, file)))?;
    Ok(xml.into_inner())
}

fn suite(xml: &mut Writer, file: &FileReport) -> io::Result<()> {
    let [skipped, failures, errors] = [Verdict::Skip, Verdict::Fail, Verdict::Error].map(|it| file.count(it));
    let errors = errors + usize::from(!file.errors.is_empty());
    let mut element = xml.create_element("testsuite").with_attribute(("name", &*legal(file.path)));
    for (name, count) in [("tests", file.runs.len()), ("skipped", skipped), ("failures", failures), ("errors", errors)]
    {
        element = element.with_attribute((name, &*count.to_string()));
    }
    element.write_inner_content(|xml| {
        file.runs.iter().try_for_each(|run| case(xml, file.path, run))?;
        if !file.errors.is_empty() {
            xml.create_element("system-err").write_text_content(BytesText::new(&legal(&file.errors)))?;
        }
        Ok(())
    })?;
    Ok(())
}

fn case(xml: &mut Writer, path: &str, run: &RunReport) -> io::Result<()> {
    let time = format!("{:.3}", run.took.as_secs_f64());
    let timestamp = format!("{:.0}", run.began);
    let element = xml.create_element("testcase").with_attributes([
        ("name", &*legal(&run.name)),
        ("classname", &*legal(path)),
        ("time", &*time),
        ("timestamp", &*timestamp),
    ]);
    let (kind, message) = match run.verdict {
        Verdict::Pass => return element.write_empty().map(drop),
        Verdict::Skip => ("skipped", "An earlier run of this file ended in an error."),
        Verdict::Fail => ("failure", &*run.cause),
        Verdict::Error => ("error", &*run.cause),
    };
    element.write_inner_content(|xml| {
        let inner = xml.create_element(kind).with_attribute(("message", &*legal(message)));
        inner.write_text_content(BytesText::new(&legal(&run.diagnostics))).map(drop)
    })?;
    Ok(())
}

/// XML cannot hold most control characters, even escaped.
fn legal(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && !matches!(c, '\t' | '\n') || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}

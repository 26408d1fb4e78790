//! Printing strings: quoted, as a heredoc with its changed lines, or as the JSON document that they hold.

use hectare_value::{Value, json, quote};

use super::print::Place;
use super::{Diff, Edit, Printer, Shape, align, of_untyped};
use crate::{RED, put};

enum Form<'a> {
    Null,
    Line(&'a str),
    Lines(&'a str),
    Json(Value),
}

impl Printer {
    pub(super) fn strings(&mut self, diff: &Diff, before: Option<&str>, after: Option<&str>, place: Place) {
        if diff.edit != Edit::Change {
            return self.whole_string(diff, &form(after.or(before)), place);
        }
        match (form(before), form(after)) {
            (Form::Json(old), Form::Json(new)) => self.document(diff, Some(&old), Some(&new), place),
            (Form::Lines(old), Form::Lines(new) | Form::Line(new)) | (Form::Line(old), Form::Lines(new)) => {
                let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
                let lines = align::as_lists(&old, &new).into_iter().flat_map(|(before, after)| {
                    match (before.map(|at| old[at]), after.map(|at| new[at])) {
                        (before, after) if before == after => [(Edit::Keep, before), (Edit::Keep, None)],
                        (before, after) => [(Edit::Remove, before), (Edit::Add, after)],
                    }
                });
                let lines = lines.filter_map(|(edit, line)| Some((edit, line?)));
                self.heredoc(diff, lines, place);
            }
            (old, new) => {
                let half = |edit| Diff { edit, forces_replacement: false, shape: Shape::Unknown(None) };
                self.whole_string(&half(Edit::Remove), &old, place.without_notes());
                self.arrow();
                self.whole_string(&half(Edit::Add), &new, place.without_notes());
                // To the peers, text that becomes a document changes its type, which they never annotate.
                if !matches!((old, new), (Form::Json(_), _) | (_, Form::Json(_))) {
                    self.replacement_note(diff, place);
                }
            }
        }
    }

    fn whole_string(&mut self, diff: &Diff, form: &Form, place: Place) {
        match form {
            Form::Null => self.word("null", diff, place),
            Form::Line(text) => self.word(&quote(text), diff, place),
            Form::Lines(text) => self.heredoc(diff, text.split('\n').map(|line| (Edit::Keep, line)), place),
            Form::Json(value) => {
                let unless = |edit| Some(value).filter(|_| diff.edit != edit);
                self.document(diff, unless(Edit::Add), unless(Edit::Remove), place);
            }
        }
    }

    fn heredoc<'a>(&mut self, diff: &Diff, lines: impl Iterator<Item = (Edit, &'a str)>, place: Place) {
        self.text.push_str("<<-EOT");
        self.replacement_note(diff, place);
        for (edit, line) in lines {
            self.line(place.depth + 1, edit);
            self.text.push_str(line);
        }
        self.line(place.depth, Edit::Keep);
        self.text.push_str("EOT");
        self.null_note(diff, place);
    }

    fn document(&mut self, diff: &Diff, before: Option<&Value>, after: Option<&Value>, place: Place) {
        let content = of_untyped(before, after);
        let only_spacing = diff.edit == Edit::Change && content.edit == Edit::Keep;
        let shows_unchanged = place.shows_unchanged || content.edit == Edit::Keep;
        let inner = Place { shows_unchanged, says_null: false, ..place.inner() };
        let is_empty = before.iter().chain(&after).all(|value| value.children().is_empty());
        self.text.push_str("jsonencode(");
        if is_empty {
            self.diff(&content, inner);
            self.text.push(')');
        }
        match (only_spacing, diff.forces_replacement || place.forced) {
            (true, true) => put!(self.text, " {}", self.colour.paint(RED, "# whitespace changes force replacement")),
            (true, false) => self.text.push_str(" # whitespace changes"),
            (false, _) => {}
        }
        if !is_empty {
            self.line(inner.depth, if content.edit == Edit::Change { Edit::Change } else { Edit::Keep });
            self.diff(&content, inner);
        }
        if !only_spacing {
            self.replacement_note(diff, place);
        }
        if !is_empty {
            self.close(')', place);
            self.null_note(diff, place);
        }
    }
}

fn form(text: Option<&str>) -> Form<'_> {
    let Some(text) = text else { return Form::Null };
    if text.starts_with(['{', '['])
        && let Ok(value) = json::decode_implied(text.as_bytes())
    {
        return Form::Json(value);
    }
    if text.contains('\n') { Form::Lines(text.trim()) } else { Form::Line(text) }
}

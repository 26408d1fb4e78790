//! The files of the web page, and the report that is made of some of them.

use crate::timeline::Timeline;

/// A file's name, media type and text.
pub type File = (&'static str, &'static str, &'static str);

macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)*) => {
        &[$($(($name, $media_type, include_str!(concat!("../page/", $name))),)+)*]
    };
}

pub const FILES: &[File] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "api.js" "app.js" "chart.js" "dom.js" "drift.js" "objects.js" "plan.js" "roots.js" "run.js" "runs.js"
        "sign-in.js" "states.js" "timeline.js" "workers.js";
};

/// One HTML file that needs no other.
pub fn report(timeline: &Timeline) -> String {
    let text_of = |wanted: &'static str| FILES.iter().filter(move |file| file.0 == wanted).map(|file| file.2);
    // In one script, the modules see each other without imports.
    let modules = ["dom.js", "chart.js", "timeline.js"].into_iter().flat_map(text_of);
    let lines = modules.chain([include_str!("../page/report.js")]).flat_map(|module| module.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let chart = serde_json::to_string(&timeline.chart(0, usize::MAX, None)).expect("a chart is only lists and text");
    // The chart goes in last, so that nothing in it is taken for a place to fill. No key can end its element.
    include_str!("../page/report.html")
        .replacen("/* style */", &text_of("style.css").collect::<String>(), 1)
        .replacen("/* script */", &script, 1)
        .replacen("\"chart goes here\"", &chart.replace('<', "\\u003c"), 1)
}

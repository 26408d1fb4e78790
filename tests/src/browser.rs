//! Headless Chromium, driven over WebDriver.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::Process;
use crate::{binary, eventually, free_address, http};

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const DOWN: char = '\u{e015}';

pub struct Browser {
    session: String,
    client: Client,
    _driver: Process,
    _folder: TempDir,
}

impl Browser {
    pub fn at(url: &str) -> Browser {
        let address = free_address();
        let folder = TempDir::new().unwrap();
        let client = http();
        let mut driver = Command::new("chromedriver");
        driver.arg(address.replace("127.0.0.1:", "--port=")).env("TMPDIR", folder.path()).env("HOME", folder.path());
        let driver = Process::start(&mut driver, folder.path().join("log"));
        eventually("chromedriver answers", || client.get(format!("http://{address}/status")).send().is_ok());
        let session = format!("http://{address}/session");
        let mut browser = Browser { session, client, _driver: driver, _folder: folder };
        // Chromium's sandbox does not run as root. It is given no name but loopback's to reach.
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1200,1000",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.open(url);
        browser
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().into()
    }

    pub fn await_text(&self, text: &str) {
        eventually(&format!("the page says {text:?}"), || self.text().contains(text));
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: impl ToString) {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.to_string().chars().flat_map(stroke).collect();
        self.send("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}));
    }

    /// Presses Tab until the focus is on a control whose label begins so.
    pub fn tab_to(&self, label: &str) {
        let focused = "(it => it === document.body || it.id === 'main' ? '' : it.ariaLabel ?? it.textContent)(document.activeElement)";
        eventually(&format!("the keyboard reaches {label:?}"), || {
            self.press(TAB);
            self.evaluate(focused).as_str().is_some_and(|found| found.starts_with(label))
        });
    }

    pub fn activate(&self, label: &str) {
        self.tab_to(label);
        self.press(ENTER);
    }

    /// Errors in scripts, and what the page's policy blocked. Refused calls are the tests' own doing.
    pub fn errors(&self) -> Vec<Value> {
        let mut errors = self.send("/se/log", json!({"type": "browser"})).as_array().unwrap().clone();
        errors.retain(|entry| entry["source"] != "network");
        errors
    }

    /// Into `target/PROFILE/screenshots`, for people to look at.
    pub fn screenshot(&self, name: &str) {
        let taken: Value = self.client.get(format!("{}/screenshot", self.session)).send().unwrap().json().unwrap();
        let folder = binary("hectare").with_file_name("screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        let image = BASE64_STANDARD.decode(taken["value"].as_str().unwrap()).unwrap();
        std::fs::write(folder.join(format!("{name}.png")), image).unwrap();
    }

    fn send(&self, path: &str, body: Value) -> Value {
        let answer = self.client.post(format!("{}{path}", self.session)).json(&body).send().unwrap();
        let status = answer.status();
        let mut body = answer.json::<Value>().unwrap();
        assert!(status.is_success(), "{path}: {body}");
        body["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            let shown = self.client.post(format!("{}/execute/sync", self.session)).json(&script).send();
            eprintln!("--- the page\n{:?}", shown.and_then(|answer| answer.text()));
        }
        let _ = self.client.delete(&self.session).send();
    }
}

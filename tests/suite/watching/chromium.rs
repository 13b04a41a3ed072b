//! Headless Chromium, driven through chromedriver.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::web;
use crate::support::{free_ports, wait_for};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
];

pub struct Chromium {
    driver: Child,
    /// The driver's URL, and then the session's.
    url: String,
    _files: TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        let (port, files) = (free_ports(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", files.path());
        let driver = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let driver = driver.expect("chromedriver is not on the PATH");
        let mut browser = Self { driver, url: format!("http://127.0.0.1:{port}"), _files: files };
        wait_for(200, || web::status(&format!("{}/status", browser.url)));

        // SAFETY: it takes nothing and cannot fail.
        let root = unsafe { libc::geteuid() } == 0;
        let flags: Vec<_> = FLAGS.into_iter().chain(root.then_some("--no-sandbox")).collect();
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.ask("session", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url += &format!("/session/{}", session.unwrap()["sessionId"].as_str().unwrap());
        browser
    }

    fn ask(&self, path: &str, body: Value) -> Result<Value, String> {
        let (method, body) =
            if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
        let response = web::send(method, &format!("{}/{path}", self.url), &[], &body).unwrap();
        let value = serde_json::from_str::<Value>(response.body()).unwrap()["value"].take();
        if response.status() == 200 { Ok(value) } else { Err(value["message"].to_string()) }
    }

    /// Tries until it works, as a page that refreshes itself can do so at any moment.
    #[track_caller]
    fn insist(&self, attempt: impl Fn() -> Result<Value, String>) -> Value {
        let mut answer = Value::Null;
        wait_for(Ok(()), || attempt().map(|value| answer = value));
        answer
    }

    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        self.insist(|| {
            let found = self.ask("element", json!({"using": "xpath", "value": xpath}))?;
            let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.ask(&format!("element/{element}/{action}"), body.clone())
        });
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.insist(|| self.ask("execute/sync", script.clone()))
    }

    pub fn open(&self, url: &str) {
        self.ask("url", json!({"url": url})).unwrap();
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.act(xpath, "click", json!({}));
    }

    /// Clicks the first link or button whose text starts so, and waits for the next page.
    #[track_caller]
    pub fn follow(&self, text: &str) {
        self.follow_path(&format!("(//a|//button)[starts-with(normalize-space(), '{text}')]"));
    }

    #[track_caller]
    pub fn follow_path(&self, xpath: &str) {
        self.evaluate("window.left = true");
        self.click(xpath);
        wait_for(true, || self.evaluate("!window.left && document.readyState == 'complete'"));
    }

    /// Types at the end of a field.
    #[track_caller]
    pub fn write(&self, name: &str, text: &str) {
        self.act(&format!("//*[@name='{name}']"), "value", json!({"text": text}));
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body?.innerText ?? ''").as_str().unwrap().to_owned()
    }

    /// What the browser has complained of since the last call, such as anything it had to block.
    pub fn complaints(&self) -> Value {
        self.ask("se/log", json!({"type": "browser"})).unwrap()
    }

    pub fn screenshot(&self, path: &Path) {
        let picture = self.insist(|| self.ask("screenshot", Value::Null));
        std::fs::write(path, BASE64_STANDARD.decode(picture.as_str().unwrap()).unwrap()).unwrap();
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // SAFETY: it takes plain numbers. The group holds only the driver and its browser.
        unsafe { libc::killpg(self.driver.id().cast_signed(), libc::SIGKILL) };
        let _ = self.driver.wait();
    }
}

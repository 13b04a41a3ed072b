//! The `retake` binary, running.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::wait_until;

/// Dropping it kills the process.
pub struct Host {
    pub name: String,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// A process that has ended.
#[derive(Debug)]
pub struct Exit {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }
}

impl Host {
    /// Its output goes to `NAME.out` and `NAME.log` in `dir`.
    pub fn spawn(mut command: Command, dir: &Path, name: String) -> Self {
        let [stdout, stderr] = ["out", "log"].map(|kind| dir.join(format!("{name}.{kind}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let child = command.env("HOST", &name).stdin(Stdio::null()).spawn().unwrap();
        Self { name, child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_for_logs(text, 1);
    }

    #[track_caller]
    pub fn wait_for_logs(&mut self, text: &str, times: usize) {
        wait_until(|| !self.is_running() || self.log().matches(text).count() >= times);
        assert!(self.log().matches(text).count() >= times, "it exited without saying {text:?}");
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal such as `STOP`.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        assert!(self.is_running(), "{} has exited", self.name);
        let line = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    /// SIGTERM, which must end it cleanly. Gives its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        // Any earlier, it might not be listening for signals yet.
        self.wait_for_log("started");
        self.signal("TERM");
        let exit = self.exit();
        assert_eq!(exit.code, Some(0), "{:?}", exit.stderr.lines().last());
        exit.stderr
    }

    /// SIGKILL.
    #[track_caller]
    pub fn kill(mut self) {
        assert!(self.is_running(), "{} had exited by itself", self.name);
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn exit(mut self) -> Exit {
        wait_until(|| !self.is_running());
        let stdout = fs::read_to_string(&self.stdout).unwrap();
        Exit { code: self.child.wait().unwrap().code(), stdout, stderr: self.log() }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

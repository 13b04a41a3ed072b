//! Tells when a policy's files have changed and come to rest.
//!
//! It polls. Change notifications miss a swapped symlink further up the path, which is how a
//! Kubernetes ConfigMap changes, and do not cross network file systems.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::shipped;
use crate::config::Config;

/// Half of a module never loads, so there is little to wait for.
const MODULE_REST: Duration = Duration::from_millis(200);
/// Half of a text file can be valid, and a missing file may be about to return.
const TEXT_REST: Duration = Duration::from_secs(1);

pub(super) struct Files {
    files: Vec<File>,
    /// When to reload, if nothing changes again.
    due: Option<Instant>,
}

struct File {
    path: PathBuf,
    rest: Duration,
    stamp: Option<Stamp>,
}

/// Device, inode, length, and when the inode last changed. That time, unlike the modification time,
/// cannot be carried over by a copy.
type Stamp = (u64, u64, u64, i64, i64);

pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    Some((file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl Files {
    pub fn new(config: &Config) -> Self {
        // The config was read before now, and may have changed in between.
        let due = config.path.as_ref().map(|_| Instant::now() + TEXT_REST);
        let mut files = Self { files: Vec::new(), due };
        files.follow(config);
        files
    }

    /// Watches the files of `config` from now on. Call it before reading them.
    pub fn follow(&mut self, config: &Config) {
        let policy = &config.policy;
        let modules = policy.shadow.iter().chain([&policy.module]);
        let modules = modules.filter(|module| shipped(module).is_none());
        let texts = config.path.iter().chain(&policy.cases).map(|path| (path.clone(), TEXT_REST));
        let watch = |(path, rest): (PathBuf, Duration)| {
            let known = self.files.iter().find(|file| file.path == path);
            File { stamp: known.map_or_else(|| stamp(&path), |file| file.stamp), path, rest }
        };
        self.files =
            modules.map(|path| (path.into(), MODULE_REST)).chain(texts).map(watch).collect();
    }

    /// True once after each change, when every changed file has rested.
    pub fn have_settled(&mut self, now: Instant) -> bool {
        for file in &mut self.files {
            let stamp = stamp(&file.path);
            if stamp != file.stamp {
                let rest = if stamp.is_some() { file.rest } else { TEXT_REST };
                self.due = self.due.max(Some(now + rest));
                file.stamp = stamp;
            }
        }
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// Whether a file differs from when it was last looked at.
    pub fn have_moved(&self) -> bool {
        self.files.iter().any(|file| stamp(&file.path) != file.stamp)
    }

    /// Takes the files as they are now, ahead of a reload that does not wait.
    pub fn accept(&mut self) {
        self.have_settled(Instant::now());
        self.due = None;
    }
}

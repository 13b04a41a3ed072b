//! The watcher's steps, taken one at a time on a clock that the test moves.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::on_status;
use crate::config::{Config, ConfigError};
use crate::model::Action;
use crate::policy::reload::Reload;
use crate::policy::{check, shipped};

const HEAD: &str = "name = 'billing'\n[source]\nkind = 'local'\ndir = '.'\ntopics = ['orders']\n";

struct Host {
    dir: tempfile::TempDir,
    reload: Reload,
    now: Instant,
}

impl Host {
    /// `p.wasm` holds `standard`, and `policy` is the text under `[policy]`.
    fn start(policy: &str) -> Self {
        Self::start_with(policy, |_| ())
    }

    fn start_with(policy: &str, arrange: impl FnOnce(&std::path::Path)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("p.wasm"), shipped("standard").unwrap()).unwrap();
        fs::write(dir.path().join("retake.toml"), format!("{HEAD}[policy]\n{policy}")).unwrap();
        arrange(dir.path());
        let config = Config::load(dir.path().join("retake.toml")).unwrap();
        let deaf: crate::policy::Listener = std::sync::Arc::new(|_| {});
        let reload = Reload::first(&config, &deaf).unwrap();
        let mut host = Self { dir, reload, now: Instant::now() };
        host.settle();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// By a rename, because two writes within one tick of the file system's clock can look alike.
    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("next"), content).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    fn configure(&mut self, policy: &str) -> String {
        self.put("retake.toml", format!("{HEAD}[policy]\n{policy}"));
        self.settle()
    }

    fn poll(&mut self, after: Duration) {
        self.now += after;
        if self.reload.files.have_settled(self.now) {
            self.reload.run(false);
        }
    }

    /// Gives the label in force once the watcher has nothing more to do.
    fn settle(&mut self) -> String {
        self.poll(Duration::ZERO);
        self.poll(Duration::from_secs(2));
        self.label()
    }

    fn label(&self) -> String {
        self.reload.seat().lock().label().to_string()
    }

    fn action(&self, status: u16) -> Action {
        on_status(status, 1, |failure| self.reload.seat().lock().decide(failure)).decision.action
    }
}

#[test]
fn a_module_is_swapped_by_a_rename_or_by_being_made_again() {
    let mut host = Host::start("module = 'p.wasm'");
    host.put("p.wasm", shipped("strict-order").unwrap());
    let renamed = host.settle();
    assert!(renamed.starts_with("strict-order@"));

    fs::remove_file(host.path("p.wasm")).unwrap();
    assert_eq!(host.settle(), renamed);
    fs::write(host.path("p.wasm"), shipped("latest-wins").unwrap()).unwrap();
    assert!(host.settle().starts_with("latest-wins@"));
}

#[test]
fn no_part_of_a_slowly_written_module_is_taken() {
    let mut host = Host::start("module = 'p.wasm'");
    let (before, next) = (host.label(), shipped("service-bus").unwrap());
    let sections = wasmparser::Parser::new(0).parse_all(next);
    // Only custom sections, which hold no code or data, come after the last of these.
    let sections = sections.filter_map(|section| section.unwrap().as_section());
    let ends = sections.filter(|(id, _)| *id != 0).map(|(_, range)| range.end);
    for end in ends.chain([0, 8, 1000, next.len() - 1]) {
        fs::write(host.path("p.wasm"), &next[..end]).unwrap();
        assert_eq!(host.settle(), before, "cut at {end}");
    }
    fs::write(host.path("p.wasm"), next).unwrap();
    assert!(host.settle().starts_with("service-bus@"));
}

#[test]
fn a_config_is_not_read_while_it_is_being_written() {
    let mut host = Host::start("settings.max_attempts = 9");
    let (before, next) = (host.label(), format!("{HEAD}[policy]\nsettings.max_attempts = 100"));
    for end in 0..=next.len() {
        fs::write(host.path("retake.toml"), &next[..end]).unwrap();
        host.poll(Duration::from_millis(100));
        host.poll(Duration::from_millis(800));
        assert_eq!(host.label(), before);
    }
    assert_ne!(host.settle(), before);
}

#[test]
fn a_config_map_swaps_module_and_settings_together() {
    let mut host = Host::start_with("module = 'p.wasm'", |dir| {
        fs::create_dir(dir.join("..1")).unwrap();
        symlink("..1", dir.join("..data")).unwrap();
        for name in ["p.wasm", "retake.toml"] {
            fs::rename(dir.join(name), dir.join("..1").join(name)).unwrap();
            symlink(format!("..data/{name}"), dir.join(name)).unwrap();
        }
    });
    fs::create_dir(host.path("..2")).unwrap();
    host.put("..2/p.wasm", shipped("service-bus").unwrap());
    host.put("..2/retake.toml", format!("{HEAD}[policy]\nmodule='p.wasm'\nsettings.delay='7s'"));
    symlink("..2", host.path("..data_tmp")).unwrap();
    fs::rename(host.path("..data_tmp"), host.path("..data")).unwrap();
    fs::remove_dir_all(host.path("..1")).unwrap();

    let before = host.label();
    host.poll(Duration::ZERO);
    host.poll(Duration::from_millis(500));
    assert_eq!(host.label(), before);
    host.settle();
    assert_eq!(host.action(500), Action::Retry { delay: 7000 });
}

#[test]
fn a_module_is_not_seated_if_its_config_changes_during_the_reload() {
    let mut host = Host::start("module = 'p.wasm'");
    let before = host.label();
    host.put("p.wasm", shipped("service-bus").unwrap());
    host.poll(Duration::ZERO);
    assert!(host.reload.files.have_settled(host.now + Duration::from_millis(200)));
    host.put("retake.toml", format!("{HEAD}[policy]\nmodule = 'p.wasm'\n"));
    host.reload.run(false);
    assert_eq!(host.label(), before);
    host.configure("module = 'p.wasm'\nsettings.delay = '7s'");
    assert_eq!(host.action(500), Action::Retry { delay: 7000 });
}

#[test]
fn a_module_under_a_new_name_goes_live_only_with_its_settings_in_either_order() {
    let next = "module = 'v2.wasm'\nsettings.delay = '7s'";
    for module_first in [true, false] {
        let mut host = Host::start("module = 'p.wasm'");
        let before = host.label();
        for is_module in [module_first, !module_first] {
            assert_eq!(host.label(), before);
            if is_module {
                host.put("v2.wasm", shipped("service-bus").unwrap());
                host.settle();
            } else {
                host.configure(next);
            }
        }
        assert_eq!(host.action(500), Action::Retry { delay: 7000 });
    }
}

#[test]
fn a_bad_candidate_leaves_the_policy_in_force() {
    let mut host = Host::start("");
    let before = host.label();
    host.put("fails.jsonl", r#"{"error": {"status": 400}, "expect": {"action": "retry"}}"#);
    host.put("empty.jsonl", r#"{"error": {"status": 400}}"#);
    let candidates = [
        "module = ",
        "module = 'missing.wasm'",
        "module = 'retake.toml'",
        "settings.max_attempts = 'many'",
        "settings.route = 'undefined'",
        "module = 'latest-wins'\ncases = 'fails.jsonl'",
        "module = 'latest-wins'\ncases = 'empty.jsonl'",
        "module = 'latest-wins'\ncases = 'missing.jsonl'",
        "module = 'latest-wins'\n[ledger]\nmax_entries = 5",
    ];
    for policy in candidates {
        assert_eq!(host.configure(policy), before, "{policy}");
    }
}

#[test]
fn a_refused_candidate_is_tried_again_when_its_files_change() {
    let mut host = Host::start("");
    assert!(host.configure("module = 'new.wasm'\ncases = 'c.jsonl'").starts_with("standard@"));
    host.put("new.wasm", shipped("latest-wins").unwrap());
    assert!(host.settle().starts_with("standard@"));
    host.put("c.jsonl", r#"{"error": {"status": 400}, "expect": {"then": "supersede"}}"#);
    assert!(host.settle().starts_with("latest-wins@"));
}

#[test]
fn a_pending_restart_does_not_stop_a_module_from_being_fixed() {
    let mut host = Host::start("module = 'p.wasm'");
    host.configure("module = 'p.wasm'\n[ledger]\nmax_entries = 5");
    host.put("p.wasm", shipped("strict-order").unwrap());
    assert!(host.settle().starts_with("strict-order@"));
}

#[test]
fn a_shadow_has_no_effect_even_when_it_is_broken() {
    let mut host = Host::start("shadow = 'service-bus'");
    assert!(matches!(host.action(400), Action::DeadLetter { .. }));
    let swapped = host.configure("module = 'latest-wins'\nshadow = 'missing.wasm'");
    assert!(swapped.starts_with("latest-wins@"));
    assert!(host.reload.seat().lock().shadow_label().unwrap().starts_with("service-bus@"));
    host.configure("");
    assert_eq!(host.reload.seat().lock().shadow_label(), None);
}

#[test]
fn a_mistake_points_at_its_line() {
    let rule = "[[policy.settings.rules]]\naction = 'discard'\n";
    let mistakes = [
        (format!("{rule}{rule}when = {{ status = '6x' }}"), 11, "settings.rules[1].when.status: "),
        ("[policy.settings]\nthen = 'park'\nmax_atempts = 3".into(), 9, "unknown field"),
        ("module = 'standard'\nsettings.route = 'fraud'".into(), 7, "add a [routes.fraud] table"),
        ("shadow = 'service-bus'\nsettings.then = 'park'".into(), 8, "[policy.shadow_settings]"),
    ];
    for (policy, line, cause) in mistakes {
        let config = Config::parse(&format!("{HEAD}[policy]\n{policy}"), ".").unwrap();
        let error = check(&config).unwrap_err().downcast::<ConfigError>().unwrap();
        assert!(error.line() == Some(line) && error.to_string().contains(cause), "{error}");
    }
}

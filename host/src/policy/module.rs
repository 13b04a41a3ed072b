//! Finds, checks and compiles a policy's wasm.

use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::{Component, HasSelf, Linker};

use super::contract::{self, PolicyPre};
use super::imports::Host;
use super::instance::Instance;
use super::{Fault, limits, shape};

macro_rules! embedded {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../../embedded/", $name, ".wasm")))),*]
    };
}

/// `policies/build` makes these files.
const SHIPPED: &[(&str, &[u8])] =
    embedded!["standard", "service-bus", "masstransit", "strict-order", "latest-wins"];

/// The module of a policy that ships inside the binary.
pub fn shipped(name: &str) -> Option<&'static [u8]> {
    SHIPPED.iter().find(|(shipped, _)| *shipped == name).map(|(_, bytes)| *bytes)
}

/// A compiled policy without settings.
pub struct Module {
    pub name: String,
    pub version: String,
    /// The version of the WIT package that it was built for.
    pub contract: String,
    /// The routes that it uses whatever its settings.
    pub routes: Vec<String>,
    /// The bytes of its file.
    pub size: usize,
    /// The SHA-256 of its file, in hex.
    pub digest: String,
    pub(super) compiled: PolicyPre<Host>,
}

impl Module {
    /// Loads a shipped policy by its name, or else the file at that path.
    pub fn load(name_or_path: &str) -> Result<Arc<Self>> {
        match shipped(name_or_path) {
            Some(bytes) => Self::from_bytes(name_or_path, bytes),
            None => Self::from_bytes(name_or_path, &read(name_or_path)?),
        }
    }

    /// Takes a core module as cargo builds it, or a component. Errors call it `origin`.
    pub fn from_bytes(origin: &str, bytes: &[u8]) -> Result<Arc<Self>> {
        // A reload that changes only the settings, or only the shadow, compiles nothing.
        static RECENT: Mutex<VecDeque<Arc<Module>>> = Mutex::new(VecDeque::new());
        let digest = format!("{:x}", Sha256::digest(bytes));
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let known = recent.iter().position(|module| module.digest == digest);
        let module = match known.and_then(|at| recent.remove(at)) {
            Some(module) => module,
            None => Arc::new(compile(bytes, digest).map_err(|why| anyhow!("{origin} {why}"))?),
        };
        recent.truncate(SHIPPED.len());
        recent.push_front(Arc::clone(&module));
        Ok(module)
    }
}

fn read(path: &str) -> Result<Vec<u8>> {
    let unreadable = |error| anyhow!("cannot read {path}: {error}");
    if !Path::new(path).exists() && !path.contains(['/', '\\', '.']) {
        let names: Vec<_> = SHIPPED.iter().map(|(name, _)| *name).collect();
        bail!("no policy is named `{path}`; give a module's path or one of: {}", names.join(", "));
    }
    ensure!(
        Path::new(path).exists(),
        "cannot read {path}: no such file; `retake policy build` makes one"
    );
    // Opening a pipe would block for good.
    ensure!(
        fs::metadata(path).map_err(unreadable)?.is_file(),
        "{path} is not a file; name the .wasm file that `retake policy build` prints"
    );
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unreadable)?;
    file.take(limits::MODULE as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    ensure!(
        bytes.len() <= limits::MODULE,
        "{path} is over {} MiB; `retake policy build` makes a small module",
        limits::MODULE >> 20
    );
    Ok(bytes)
}

fn compile(bytes: &[u8], digest: String) -> Result<Module> {
    let (contract, component) = shape::component(bytes)?;
    let misfit = |why: &dyn Display| anyhow!("does not fit the contract ({why}); build it again");
    let compiled = link(&component).map_err(|error| misfit(error.root_cause()))?;
    let manifest = match Instance::new(&compiled) {
        // The exports' types are checked only now.
        Err(Fault::Trap(why)) => return Err(misfit(&why)),
        instance => instance?.describe()?,
    };
    let contract::types::Manifest { name, version, routes } = manifest;
    Ok(Module { name, version, contract, routes, size: bytes.len(), digest, compiled })
}

fn link(component: &[u8]) -> wasmtime::Result<PolicyPre<Host>> {
    let mut linker = Linker::new(&ENGINE);
    contract::Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    PolicyPre::new(linker.instantiate_pre(&Component::from_binary(&ENGINE, component)?)?)
}

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut config = wasmtime::Config::new();
    config.consume_fuel(true).max_wasm_stack(limits::STACK).wasm_backtrace_max_frames(None);
    // Without these two, floating point may differ from one processor to another.
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    Engine::new(&config).expect("these options are valid on every supported platform")
});

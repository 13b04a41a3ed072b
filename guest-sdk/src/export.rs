//! Joins a policy to the WIT world.

use std::sync::OnceLock;

use serde::de::DeserializeOwned;

pub use self::bindings::exports::retake::policy::guest::Guest;
pub use self::bindings::retake::policy::{host, types};
use crate::{Decision, Failure, Policy, settings};

pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        skip: ["decide"],
        pub_export_macro: true,
        export_macro_name: "__export_world",
        default_bindings_module: "::retake_sdk::__private::bindings",
        additional_derives: [PartialEq, Eq],
    });
}

type Configured = Box<dyn Fn(&Failure) -> Decision + Send + Sync>;

static POLICY: OnceLock<Configured> = OnceLock::new();

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    (($decider:expr) $($option:ident = $value:expr),* $(,)?) => {
        const _: () = {
            use $crate::__private::{self as sdk, types};

            struct Exported;

            impl sdk::Guest for Exported {
                fn describe() -> types::Manifest {
                    sdk::Options::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
                        $(.$option($value))*
                        .0
                }

                fn configure(json: String) -> ::core::result::Result<Vec<String>, types::SettingsError> {
                    sdk::configure($decider, &json)
                }
            }

            #[cfg(target_arch = "wasm32")]
            sdk::bindings::__export_world!(Exported);
            #[cfg(target_arch = "wasm32")]
            $crate::__export_decide!();
            // Natively nothing is exported, and the policy would count as dead code.
            let _ = <Exported as sdk::Guest>::configure;
        };
    };
}

/// One method for each option of `#[policy]`.
pub struct Options(pub types::Manifest);

impl Options {
    pub fn new(name: &str, version: &str) -> Self {
        Self(types::Manifest { name: name.into(), version: version.into(), routes: Vec::new() })
    }

    pub fn name(mut self, name: &str) -> Self {
        self.0.name = name.into();
        self
    }

    pub fn routes<const N: usize>(mut self, routes: [&str; N]) -> Self {
        self.0.routes = routes.map(String::from).into();
        self
    }
}

/// A function that can be a policy. `Settings` tells the two shapes apart.
#[diagnostic::on_unimplemented(
    message = "a policy is `fn(&Failure) -> Decision` or `fn(&Failure, &Settings) -> Decision`",
    note = "`Settings` must implement `serde::Deserialize`"
)]
pub trait Decider<Settings> {
    fn configured(self, json: &str) -> Result<Configured, settings::Error>;
}

impl<F: Fn(&Failure) -> Decision + Send + Sync + 'static> Decider<()> for F {
    // Without a JSON parser the module is a third of the size.
    fn configured(self, json: &str) -> Result<Configured, settings::Error> {
        match json.split('"').nth(1) {
            Some(key) => Err(settings::Error::new("this policy takes no settings").under(key)),
            None => Ok(Box::new(self)),
        }
    }
}

impl<F, S> Decider<(S,)> for F
where
    F: Fn(&Failure, &S) -> Decision + Send + Sync + 'static,
    S: DeserializeOwned + Send + Sync + 'static,
{
    fn configured(self, json: &str) -> Result<Configured, settings::Error> {
        let settings: S = settings::from_json(json)?;
        Ok(Box::new(move |failure| self(failure, &settings)))
    }
}

pub fn decide_by<P: Policy>(failure: &Failure, policy: &P) -> Decision {
    policy.decide(failure)
}

pub fn configure<S>(
    decider: impl Decider<S>,
    json: &str,
) -> Result<Vec<String>, types::SettingsError> {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        match panic.location() {
            Some(place) => host::panicked(&format!("{message} at {place}")),
            None => host::panicked(message),
        }
    }));
    let policy = decider
        .configured(json)
        .map_err(|settings::Error { path, message }| types::SettingsError { path, message })?;
    assert!(POLICY.set(policy).is_ok(), "configured twice");
    Ok(settings::take_routes())
}

pub fn decide(facts: types::Facts) -> Decision {
    POLICY.get().expect("not configured")(&Failure::from_host(facts))
}

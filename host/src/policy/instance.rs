//! One instantiation of a module. After any fault it must be thrown away.

use wasmtime::Store;

use super::contract::{self, PolicyPre, types};
use super::imports::{Host, lend};
use super::{Fault, Report, SettingsError, limits};
use crate::model::Failure;

pub(super) struct Instance {
    store: Store<Host>,
    exports: contract::Policy,
}

impl Instance {
    pub fn new(compiled: &PolicyPre<Host>) -> Result<Self, Fault> {
        let mut store = Store::new(compiled.engine(), Host::default());
        store.limiter(|host| host);
        let start = |store: &mut Store<Host>| compiled.instance_pre().instantiate(store);
        let instance = match call(&mut store, limits::SETUP_FUEL, 0, start) {
            Err(Fault::Trap(why)) => return Err(Fault::Start(why)),
            instance => instance?,
        };
        let exports = call(&mut store, 0, 0, |store| contract::Policy::new(store, &instance))?;
        Ok(Self { store, exports })
    }

    pub fn describe(&mut self) -> Result<types::Manifest, Fault> {
        let guest = self.exports.retake_policy_guest();
        let manifest = call(&mut self.store, limits::FUEL, 0, |store| guest.call_describe(store))?;
        contract::label("name", &manifest.name)?;
        contract::label("version", &manifest.version)?;
        manifest.routes.iter().try_for_each(|route| contract::label("route", route))?;
        Ok(manifest)
    }

    /// Gives the routes that the settings name.
    pub fn configure(&mut self, json: &str) -> Result<Result<Vec<String>, SettingsError>, Fault> {
        let guest = self.exports.retake_policy_guest();
        match call(&mut self.store, limits::SETUP_FUEL, 0, |s| guest.call_configure(s, json))? {
            Ok(routes) => {
                routes.iter().try_for_each(|route| contract::label("route", route))?;
                Ok(Ok(routes))
            }
            Err(types::SettingsError { path, message }) => Ok(Err(SettingsError {
                path: path.iter().take(32).map(|step| contract::text(step)).collect(),
                message: contract::text(&message),
            })),
        }
    }

    /// Replaces `report` with that of this call.
    #[inline(always)]
    pub fn decide(
        &mut self,
        failure: &Failure<'_>,
        report: &mut Report,
    ) -> Result<types::Decision, Fault> {
        let (guest, size) = (self.exports.retake_policy_guest(), failure.message.size());
        let fuel = limits::FUEL + limits::FUEL_PER_BYTE * size as u64;
        let answer = call(&mut self.store, fuel, size, |store| {
            lend(store, failure, |store| guest.call_decide(store, contract::facts(failure)))
        });
        report.fuel_limit = fuel;
        report.fuel = fuel - self.store.get_fuel().unwrap_or(0);
        let host = self.store.data_mut();
        report.reads = std::mem::take(&mut host.reads);
        std::mem::swap(&mut report.log, &mut host.log);
        answer
    }
}

/// Enters the policy with fresh allowances.
#[inline(always)]
fn call<T>(
    store: &mut Store<Host>,
    fuel: u64,
    message_size: usize,
    enter: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>,
) -> Result<T, Fault> {
    let host = store.data_mut();
    host.transfer = limits::TRANSFER + 4 * message_size;
    host.log.clear();
    host.panic = None;
    (store.set_fuel(fuel).and_then(|()| enter(store)))
        .map_err(|error| Fault::of(&error, store.data_mut()))
}

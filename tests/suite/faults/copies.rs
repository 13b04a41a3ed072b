//! Dead letters' copies. A redrive may come before a copy is written, and on RabbitMQ it removes
//! the copy, so they are looked for while their letters are known to stay open.

use std::collections::HashMap;

use serde_json::Value;

use super::attempts::POISON;
use super::brokers::{Brokers, WIDTH};
use super::run::Run;
use crate::support::{Msg, Site, wait_for};

#[derive(Default)]
pub struct Copies {
    /// Every one that has been seen, by its message's id.
    pub seen: HashMap<String, Msg>,
    /// Messages before this one may have had their copy deleted along with a route.
    owed_from: usize,
}

impl<B: Brokers> Run<B> {
    pub fn remove_routes(&mut self) {
        for source in self.rig.site.sources() {
            B::remove(&self.rig.site, &format!("{source}.{}.dlq", self.rig.name));
        }
        self.copies.owed_from = self.produced.len();
    }

    /// Has a message die in every stream, on a key that nothing parks, and waits for the copies.
    pub fn try_routes(&mut self) {
        let first = self.produced.len();
        for stream in 0..WIDTH {
            self.add(&format!("p{first}k{stream}"));
        }
        let poison: Vec<_> = self.produced[first..].iter().map(Msg::text).collect();
        self.mood.lock().unwrap().slow = false;
        self.mood.lock().unwrap().poison.extend(poison.clone());
        self.rig.site.produce(&self.produced[first..]);
        wait_for("", || {
            self.read_copies();
            let seen: Vec<_> = self.copies.seen.values().map(Msg::text).collect();
            let missing = poison.iter().filter(|body| !seen.contains(body));
            missing.cloned().collect::<Vec<_>>().join(" ")
        });
    }

    /// Waits until every open dead letter has a copy.
    pub fn await_copies(&mut self) {
        wait_for("", || {
            let list = self.rig.retake("dlq list --json");
            if list.code != Some(0) {
                return list.stderr;
            }
            self.read_copies();
            let letters = list.stdout.lines().map(|line| line.parse::<Value>().unwrap());
            let ids = letters.map(|letter| letter["id"].as_str().unwrap().to_owned());
            let missing = ids.filter(|id| {
                !self.copies.seen.contains_key(id) && self.poison(id) >= Some(self.copies.owed_from)
            });
            missing.collect::<Vec<_>>().join(" ")
        });
    }

    /// Checks what the routes hold now against what was produced.
    pub fn read_copies(&mut self) {
        for copy in self.rig.dead_letters() {
            let id = copy.header("retake-id");
            if self.copies.seen.get(&id) == Some(&copy) {
                continue;
            }
            let original = self.number(&copy.text()).map(|number| &self.produced[number]);
            assert_eq!(Some(&copy.original()), original, "the copy of {id}");
            // `attempts::check` judges the other kind of death.
            if copy.header("retake-class") != "exhausted" {
                assert_eq!(self.poison(&id), self.number(&copy.text()), "no poison: {copy:?}");
            }
            self.copies.seen.insert(id, copy);
        }
    }

    /// The number of the message with this id, if the handler has refused it as poison.
    fn poison(&self, id: &str) -> Option<usize> {
        self.rig.service.inspect(|calls| {
            let call = calls.iter().rfind(|call| call.status == Some(POISON) && call.id == id)?;
            self.number(&call.body)
        })
    }

    /// A message's place among those produced.
    fn number(&self, body: &str) -> Option<usize> {
        body.rsplit_once('-')?.1.parse().ok().filter(|&number| number < self.produced.len())
    }
}

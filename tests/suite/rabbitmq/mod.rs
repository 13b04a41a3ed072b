//! What only RabbitMQ has, or can do wrong.

mod access;
mod cluster;
mod copies;
mod faults;
mod hosts;
mod limits;
mod memory;
mod messages;
mod sizes;
mod subscriptions;

use crate::support::Rig;
use crate::support::rabbitmq::Rabbit;

/// One quorum queue on the shared broker.
fn rig() -> Rig<Rabbit> {
    Rig::on(Box::new(Rabbit::shared(1)))
}

/// The bodies in a queue.
fn bodies(rig: &Rig<Rabbit>, queue: &str) -> String {
    let all = rig.site.deliveries(queue).into_iter();
    all.map(|delivery| String::from_utf8(delivery.data).unwrap()).collect::<Vec<_>>().join(" ")
}

//! One subscription to a source, from its first delivery to its close.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt};
use lapin::options::BasicAckOptions;
use lapin::{Channel, Consumer, Queue};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use super::connect::{Line, patiently};
use super::hand::Hand;
use super::siphon::{Arrival, Arrivals};
use super::tap::{Phase, Valve};
use super::topology::look;
use crate::broker::Intake;
use crate::ledger::Lease;

/// How often a quiet or occupied queue is looked at.
pub const POLL: Duration = Duration::from_millis(100);
/// How long the socket may stay unread. RabbitMQ gives up on a write that blocks for much longer.
const STALL: Duration = Duration::from_secs(10);
pub const REORDERED: &str = "if the queue has more than were prefetched, they lose their order";

/// Where messages go.
pub struct Outlets {
    pub lease: Lease,
    pub engine: mpsc::Sender<Intake>,
    /// In place of the engine, once that has finished.
    pub owner: mpsc::Sender<Intake>,
}

pub struct Subscription {
    queue: String,
    line: Line,
    channel: Channel,
    /// Yields only the subscription's end, since its deliveries are siphoned off.
    consumer: Consumer,
    arrivals: Arrivals,
    hand: Hand,
    /// Later deliveries are being dropped, so only a new subscription can go on from here.
    cut_off: bool,
    /// Why, if it was not by choice.
    fault: Option<anyhow::Error>,
    /// A count under way. Its answer may come behind more deliveries than the budget holds.
    looking: Option<BoxFuture<'static, Result<Queue>>>,
    /// Counts in a row that found the queue empty. One could miss deliveries in flight.
    empty: u32,
    /// Whether anything has arrived since the last poll.
    busy: bool,
}

impl Subscription {
    pub async fn open(mut line: Line, arrivals: Arrivals, queue: &str, hand: Hand) -> Result<Self> {
        let channel = line.channel().await?;
        line.budget.enforce();
        let consumer = line.subscribe(&channel, queue, Some(hand.prefetch.try_into()?)).await?;
        Ok(Self {
            queue: queue.to_owned(),
            line,
            channel,
            consumer,
            arrivals,
            hand,
            cut_off: false,
            fault: None,
            looking: None,
            empty: 0,
            busy: false,
        })
    }

    /// Returns when it is time to close. Gives the fault that stands in the way of the next
    /// message, once all before it are acknowledged.
    pub async fn serve(
        &mut self,
        valves: &mut watch::Receiver<Valve>,
        outlets: &Outlets,
    ) -> Result<Option<anyhow::Error>> {
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (lease, mut stowing) = (outlets.lease, false);
        loop {
            let valve = *valves.borrow_and_update();
            if let Some(tag) = self.hand.acknowledge_below(valve.cut) {
                patiently(self.channel.basic_ack(tag, BasicAckOptions { multiple: true })).await?;
            }
            if valve.phase == Phase::Stowing && !std::mem::replace(&mut stowing, true) {
                self.hand.recall();
            }
            if self.is_over(&valve) {
                // Closing can take long, and the owner should not take that for more to come.
                if stowing {
                    _ = outlets.owner.try_send(Intake::CaughtUp { lease, next: None });
                }
                return Ok(self.fault.take().filter(|_| self.hand.is_empty()));
            }
            let outlet = if stowing { &outlets.owner } else { &outlets.engine };
            tokio::select! {
                biased;
                changed = valves.changed() => if changed.is_err() {
                    return Ok(None);
                },
                end = self.consumer.next() => {
                    end.transpose()?;
                    bail!("RabbitMQ cancelled the subscription");
                }
                permit = outlet.reserve(), if self.hand.can_lend(&valve) => {
                    let Ok(permit) = permit else { return Ok(None) };
                    let (messages, redelivered) = self.hand.lend(&valve);
                    permit.send(Intake::Messages { lease, messages, redelivered });
                }
                Some(arrived) = self.arrivals.recv() => self.take(arrived),
                Some(counts) = OptionFuture::from(self.looking.as_mut()) => {
                    self.looking = None;
                    self.counted(&counts?);
                }
                permit = outlet.reserve(), if self.empty == 2 && !stowing => {
                    self.empty += 1;
                    let Ok(permit) = permit else { return Ok(None) };
                    permit.send(Intake::CaughtUp { lease, next: None });
                }
                _ = poll.tick(), if !self.cut_off && self.empty < 2 => self.poll(),
            }
        }
    }

    fn is_over(&self, valve: &Valve) -> bool {
        let hand = &self.hand;
        let held_back = !hand.is_empty() && !hand.is_due(valve);
        let exhausted = self.cut_off && hand.is_empty();
        let unwanted = held_back || (!valve.open && self.empty > 2);
        match valve.phase {
            Phase::Closing => true,
            _ if !hand.is_settled() => false,
            Phase::Serving => exhausted || (unwanted && hand.is_clear()),
            Phase::Stowing => {
                if held_back && !hand.is_clear() {
                    warn!(self.queue, "the ledger is too full for returned messages: {REORDERED}");
                }
                exhausted || held_back || hand.is_clear()
            }
        }
    }

    fn take(&mut self, first: Result<Vec<Arrival>>) {
        (self.empty, self.busy) = (0, true);
        let mut next = Some(first);
        while let Some(arrived) = next {
            match arrived {
                Ok(arrivals) => self.hand.add(arrivals),
                Err(fault) => (self.fault, self.cut_off) = (Some(fault), true),
            }
            next = self.arrivals.try_recv().ok();
        }
        if self.cut_off {
            self.drop_the_rest();
        }
    }

    fn poll(&mut self) {
        if self.hand.is_clear() && self.line.budget.stalled_for() > STALL {
            self.drop_the_rest();
        } else if !std::mem::take(&mut self.busy) && self.hand.is_empty() && self.looking.is_none()
        {
            let (channel, queue) = (self.channel.clone(), self.queue.clone());
            self.looking = Some(async move { patiently(look(&channel, &queue)).await }.boxed());
        }
    }

    fn counted(&mut self, counts: &Queue) {
        // A quorum queue that is too busy to count says zero, for consumers too.
        let is_empty = counts.message_count() == 0 && counts.consumer_count() > 0;
        let is_quiet = !self.busy && !self.cut_off && self.hand.is_empty();
        self.empty = if is_empty && is_quiet { self.empty + 1 } else { 0 };
        if self.empty == 2 {
            self.hand.found_empty();
        }
    }

    /// Reads on, and keeps nothing more. The broker still has it all.
    fn drop_the_rest(&mut self) {
        self.cut_off = true;
        self.arrivals.close();
        self.line.budget.lift();
    }

    /// Gives back what has not been acknowledged.
    pub async fn close(mut self) -> Hand {
        self.drop_the_rest();
        OptionFuture::from(self.looking.take()).await;
        // The broker handles a channel's close after its acknowledgements.
        _ = patiently(self.channel.close(200, "OK".into())).await;
        self.line.close().await;
        self.hand
    }
}

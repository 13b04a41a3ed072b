//! The name, help text and labels of every metric. `docs/operations.md` lists the same.

use std::fmt::Result;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, NoLabelSet, prometheus_text::encode,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::{Metrics, Phase, Source, State, Tally};
use crate::engine::{PartitionStats, SourceStats};
use crate::model::Millis;
use crate::observe::depth::Depth;

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Metrics {
    /// Prometheus's text format.
    pub fn expose(&self) -> String {
        let consumer = ("consumer".into(), self.consumer.clone().into());
        let mut registry = Registry::with_prefix_and_labels("retake", [consumer].into_iter());
        // A copy, so that the engine never waits for a scrape.
        let state = self.lock().clone();
        registry.register_collector(Box::new(state));
        let mut text = String::new();
        encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for State {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> Result {
        let mut out = Out(encoder);
        self.ledgers(&mut out)?;
        self.intake(&mut out)?;
        self.calls(&mut out)?;
        self.outcomes(&mut out)?;
        self.policies(&mut out)?;
        self.host(&mut out)
    }
}

impl State {
    fn ledgers(&self, out: &mut Out<'_>) -> Result {
        let depths = Depth::by_source(&self.stats);
        let depth = |source: &str| depths.get(source).copied().unwrap_or_default();
        let each = |of: fn(Depth) -> f64| self.by_source(move |name, _| of(depth(name)));
        let states = self.by_source_and("state", |name, _| {
            let Depth { waiting, parked, dead, .. } = depth(name);
            [("waiting", waiting as f64), ("parked", parked as f64), ("dead", dead as f64)]
        });
        out.gauge("ledger_entries", "Messages in this host's ledgers.", states)?;
        out.gauge(
            "parked_keys",
            "Keys that wait for a dead letter to be redriven or discarded.",
            each(|depth| depth.parked_keys as f64),
        )?;
        out.gauge(
            "oldest_dead_letter_age_seconds",
            "Time since the oldest open dead letter died.",
            each(|depth| seconds(depth.oldest_dead)),
        )?;
        out.gauge(
            "oldest_entry_age_seconds",
            "Time since the oldest message in a ledger was published.",
            each(|depth| seconds(depth.oldest_entry)),
        )?;
        out.gauge(
            "ledger_fullness_ratio",
            "How full the fullest ledger is. At 1 its intake stops.",
            each(|depth| depth.fullness),
        )?;
        out.gauge(
            "unconfirmed_copies",
            "Dead letters that their route has yet to confirm.",
            each(|depth| depth.uncopied as f64),
        )?;
        out.counter(
            "copy_failures",
            "Failed attempts to copy a dead letter to its route.",
            self.by_source(|_, source| source.copy_failures),
        )
    }

    fn intake(&self, out: &mut Out<'_>) -> Result {
        let partitions = self.by_source_and("state", |name, _| {
            let states: Vec<_> = self.owned(name).map(partition_state).collect();
            PARTITION_STATES
                .map(|state| (state, states.iter().filter(|&&other| other == state).count() as f64))
        });
        out.gauge("partitions", "Partitions or queues that this host owns.", partitions)?;
        out.gauge(
            "source_partitions",
            "Partitions that the source has, or 0 if this host owns none of them.",
            self.by_source(|name, _| {
                self.owned(name).map(|it| it.siblings).max().unwrap_or(0).into()
            }),
        )?;
        out.counter(
            "partitions_lost",
            "Partitions taken from this host without a handover.",
            self.by_source(|_, source| source.partitions_lost),
        )?;
        let lags = self.by_source(|_, source| source.lag);
        out.gauge(
            "lag_messages",
            "Messages of this host's partitions that are neither finished nor in a ledger.",
            lags.filter_map(|(labels, lag)| Some((labels, lag? as f64))),
        )?;
        out.gauge(
            "pause_seconds",
            "Length of the policy's current pause, or 0.",
            self.by_source(|name, _| {
                self.engine(name).and_then(|it| it.paused_for).map_or(0.0, seconds)
            }),
        )?;
        out.counter(
            "pauses",
            "Pauses that the policy has begun.",
            self.by_source(|_, source| source.pauses),
        )?;
        out.gauge(
            "throttled",
            "1 while the dead-letter budget is spent and intake has slowed.",
            alone(self.stats.throttled.into()),
        )
    }

    fn calls(&self, out: &mut Out<'_>) -> Result {
        let outcomes = self.by_source_and("outcome", |name, source| {
            let succeeded = self.engine(name).map_or(0, |stats| stats.succeeded);
            source.failures.0.clone().into_iter().chain([("success", succeeded)])
        });
        out.counter("calls", "Calls of the handler, by success or kind of error.", outcomes)?;
        out.gauge("calls_running", "Calls under way.", alone(self.stats.running as f64))?;
        let (name, help) = ("call_duration_seconds", "How long calls took, whatever the outcome.");
        let (latency, buckets) = (&self.latency, self.latency.buckets());
        let mut histogram = out.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        histogram.encode_histogram::<NoLabelSet>(latency.seconds(), latency.count(), &buckets, None)
    }

    fn outcomes(&self, out: &mut Out<'_>) -> Result {
        let mut decisions = Vec::new();
        for (name, source) in &self.sources {
            for (class, actions) in &source.decisions {
                decisions.extend(actions.0.iter().map(|(&action, &count)| {
                    (vec![("source", &**name), ("class", &**class), ("action", action)], count)
                }));
            }
        }
        out.counter("decisions", "Answers of the policy.", decisions)?;
        out.counter(
            "dead_letters",
            "Messages that the policy dead-lettered.",
            self.by_source(|_, source| source.dead_letters),
        )?;
        out.counter(
            "discards",
            "Messages that the policy dropped.",
            self.by_source(|_, source| source.discards),
        )?;
        out.counter(
            "recoveries",
            "Messages that succeeded after failing.",
            self.by_source(|_, source| source.recoveries),
        )?;
        let resolved = self.by_source_and("how", |_, source| source.resolved.0.clone());
        out.counter("dead_letters_resolved", "Dead letters that have ceased to be so.", resolved)
    }

    fn policies(&self, out: &mut Out<'_>) -> Result {
        let roles = [("live", &self.policy), ("shadow", &self.shadow)].into_iter();
        let policies = roles.filter_map(|(role, label)| {
            let (name, digest) = label.as_ref()?.rsplit_once('@')?;
            Some((vec![("role", role), ("policy", name), ("digest", digest)], 1.0))
        });
        out.gauge("policy_info", "The policy in force, and its shadow.", policies)?;
        out.counter(
            "policy_traps",
            "Failures on which the policy gave no usable answer.",
            self.traps.by("cause"),
        )?;
        out.counter("policy_reloads", "Changes of policy.", self.reloads.by("outcome"))?;
        out.counter(
            "shadow_disagreements",
            "Failures that the shadow would have decided otherwise.",
            alone(self.disagreements),
        )
    }

    fn host(&self, out: &mut Out<'_>) -> Result {
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        out.gauge("build_info", "The version of retake.", [(version, 1.0)])?;
        let ready = alone((self.phase == Phase::Ready).into());
        out.gauge("ready", "1 from the first restore until the host begins to stop.", ready)?;
        out.counter(
            "cache_failures",
            "Failed writes to the local cache of entries.",
            alone(self.cache_failures),
        )?;
        out.counter(
            "recording_dropped_lines",
            "Lines that are missing from the recording.",
            alone(self.unrecorded),
        )?;
        out.counter("webhook_posts", "Posts to the webhook.", self.webhook_posts.by("outcome"))
    }

    fn engine(&self, source: &str) -> Option<&SourceStats> {
        self.stats.sources.iter().find(|stats| stats.source == source)
    }

    fn owned(&self, source: &str) -> impl Iterator<Item = &PartitionStats> {
        self.stats.partitions.iter().filter(move |each| each.partition.source == source)
    }

    fn by_source<T>(
        &self,
        value: impl Fn(&str, &Source) -> T,
    ) -> impl Iterator<Item = (Labels<'_>, T)> {
        self.sources.iter().map(move |(name, it)| (vec![("source", &**name)], value(name, it)))
    }

    fn by_source_and<T, I: IntoIterator<Item = (&'static str, T)>>(
        &self,
        label: &'static str,
        values: impl Fn(&str, &Source) -> I,
    ) -> impl Iterator<Item = (Labels<'_>, T)> {
        self.by_source(values).flat_map(move |(labels, values)| {
            let labelled = move |(name, value)| ([&labels[..], &[(label, name)]].concat(), value);
            values.into_iter().map(labelled)
        })
    }
}

const PARTITION_STATES: [&str; 6] = ["broken", "restoring", "halted", "full", "paused", "active"];

/// The first of [`PARTITION_STATES`] that holds.
fn partition_state(each: &PartitionStats) -> &'static str {
    let holds = [each.broken.is_some(), !each.restored, each.halted, each.full, each.held];
    PARTITION_STATES[holds.iter().position(|&holds| holds).unwrap_or(holds.len())]
}

impl Tally {
    fn by(&self, label: &'static str) -> impl Iterator<Item = (Labels<'_>, u64)> {
        self.0.iter().map(move |(&name, &count)| (vec![(label, name)], count))
    }
}

fn alone<T>(value: T) -> [(Labels<'static>, T); 1] {
    [(Vec::new(), value)]
}

fn seconds(length: Millis) -> f64 {
    length as f64 / 1000.0
}

struct Out<'a>(DescriptorEncoder<'a>);

impl Out<'_> {
    fn gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        (series.into_iter())
            .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// The name gains `_total`.
    fn counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) -> Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series.into_iter().try_for_each(|(labels, count)| {
            ConstCounter::new(count).encode(family.encode_family(&labels)?)
        })
    }
}

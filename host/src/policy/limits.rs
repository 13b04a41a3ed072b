//! What a policy may use. None depends on the clock, so a decision is the same on any machine.

use crate::model::Millis;

/// The bytes of a module's file.
pub const MODULE: usize = 32 << 20;
/// An instance's memories and tables together, in bytes.
pub const MEMORY: usize = 128 << 20;
/// The native stack that a call may use, in bytes.
pub const STACK: usize = 256 << 10;

/// Fuel to start an instance and read its settings. One unit is about one instruction.
pub const SETUP_FUEL: u64 = 1_000_000_000;
/// Fuel for one decision.
pub const FUEL: u64 = 10_000_000;
/// Further fuel for each byte of the message, so that a large body can still be parsed.
pub const FUEL_PER_BYTE: u64 = 500;

/// Bytes that one decision may pass to and from the host, besides four times the message. The
/// host's copying burns no fuel, so it needs a limit of its own.
pub const TRANSFER: usize = 8 << 20;
/// What a call to the host counts as, on top of its bytes.
pub const TRANSFER_PER_CALL: usize = 64;

/// Log lines kept of one decision.
pub const LOG_LINES: usize = 16;
/// Bytes kept of a log line, a panic's message or a reason.
pub const TEXT: usize = 1 << 10;
/// The bytes of a reason at which it is a fault rather than merely cut.
pub const REASON: usize = 64 << 10;
/// The bytes of a class, a name, a version or a route.
pub const LABEL: usize = 64;
/// Distinct classes of a running policy; further ones become [`OTHER_CLASS`].
pub const CLASSES: usize = 256;
pub const OTHER_CLASS: &str = "other";

/// The longest delay of a retry.
pub const RETRY_DELAY: Millis = 30 * PAUSE_DELAY;
/// The longest delay of a pause.
pub const PAUSE_DELAY: Millis = 86_400_000;

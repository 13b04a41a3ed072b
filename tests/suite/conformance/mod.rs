//! What every broker must do, written once: behind the trait, and with a whole host on top.

mod actions;
mod letters;
mod lifecycle;
mod link;

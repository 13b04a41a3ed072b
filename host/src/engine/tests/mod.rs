//! Short scenarios in virtual time.

mod backlogs;
mod checkpoints;
mod dead_letters;
mod figures;
mod imports;
mod operators;
mod pauses;
mod rig;
mod scheduling;
mod suspects;

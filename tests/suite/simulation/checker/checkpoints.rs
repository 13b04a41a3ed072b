//! A checkpoint is its owner's whole state: every unfinished message below the cut is in the
//! ledger as it stands, and nothing else is.

use retake::internals::ledger::Lease;

use super::facts::{Change, Delivery, IMPORTED, Row};
use super::tenure::Tenure;
use super::{Checker, Verdict, require, serving};

impl Checker {
    pub(super) fn checkpointed(
        &mut self,
        lease: Lease,
        changes: Vec<Change>,
        cut: Option<u64>,
        last: bool,
    ) -> Verdict {
        let tenure = serving(&mut self.tenures, lease)?;
        require!(tenure.saving.is_none(), Ledger, "{lease:?} has two checkpoints under way");
        let empty = last && cut.is_none() && changes.is_empty();
        require!(tenure.restored || empty, Ledger, "{lease:?} writes before it has restored");
        tenure.saving = Some(Vec::new());
        for change in changes {
            match change {
                Change::Entry(seq, row) => tenure.write(seq, row)?,
                Change::Paused(paused) => tenure.paused_in_ledger = paused,
                Change::Receipt(named) => tenure.unsaved_receipts.retain(|it| !named.contains(it)),
            }
        }
        tenure.advance(cut.unwrap_or(tenure.cut))?;
        // A command that was cut short leaves no way to tell what the owner holds.
        if !tenure.broken {
            require!(tenure.paused == tenure.paused_in_ledger, Commands, "a pause is not saved");
            require!(tenure.unsaved_receipts.is_empty(), Commands, "an import has no receipt");
            std::mem::take(&mut tenure.changed)
                .into_iter()
                .try_for_each(|at| tenure.compare(at))?;
        }
        let room = self.terms.ledger_capacity.max(tenure.inherited);
        let entries = tenure.ledger.len();
        require!(entries <= room.saturating_add(self.terms.overshoot), Limits, "{entries} entries");
        if last { self.handed_over(lease) } else { Ok(()) }
    }

    fn handed_over(&mut self, lease: Lease) -> Verdict {
        let tenure = &self.tenures[&lease];
        require!(tenure.releasing.is_some(), Ownership, "{lease:?} is given up unasked");
        if self.hosts[&tenure.host].running.keys().any(|(other, _)| *other == lease) {
            let waited =
                tenure.releasing.is_some_and(|at| self.now >= at + self.terms.drain_timeout);
            require!(waited, KeyOrder, "{lease:?} is handed over while its calls run");
            self.streams[tenure.partition].may_repeat = true;
        }
        self.streams[tenure.partition].may_repeat |= tenure.broken;
        let repeats = tenure.uncut.len() - tenure.held;
        require!(repeats == 0, NoDuplicates, "a clean stop leaves {repeats} messages to repeat");
        self.close(lease);
        Ok(())
    }
}

impl Tenure {
    fn write(&mut self, seq: u64, row: Option<Row>) -> Verdict {
        let old = self.ledger.remove(&seq);
        if let Some(old) = &old {
            self.seqs.remove(&old.sight.delivery);
            self.changed.insert(old.sight.delivery);
        }
        let Some(row) = row else { return Ok(()) };
        let delivery = row.sight.delivery;
        let follows = |old: &Row| old.sight.delivery == delivery && old.version < row.version;
        require!(old.as_ref().is_none_or(follows), Ledger, "{row:?} replaces {old:?}");
        // An imported letter may take any place.
        let read =
            |(_, row): (_, &Row)| Some(row.sight.delivery).filter(|&at| at < IMPORTED as u64);
        let before = self.ledger.range(..seq).rev().find_map(read);
        let after = self.ledger.range(seq..).find_map(read);
        let sorted = delivery >= IMPORTED as u64
            || before < Some(delivery) && after.is_none_or(|after| delivery < after);
        require!(sorted, Ledger, "sequence number {seq} puts {row:?} out of order");
        self.seqs.insert(delivery, seq);
        self.changed.insert(delivery);
        self.saving.get_or_insert_default().push(row.clone());
        self.ledger.insert(seq, row);
        Ok(())
    }

    fn advance(&mut self, cut: u64) -> Verdict {
        require!(cut >= self.cut, Ledger, "the cut goes back from {} to {cut}", self.cut);
        self.cut = cut;
        while let Some((delivery, ..)) = self.uncut.pop_front_if(|(_, offset, _)| *offset < cut) {
            if let Some(item) = self.items.get_mut(&delivery) {
                item.below_cut = true;
                self.held -= 1;
                self.changed.insert(delivery);
            }
        }
        Ok(())
    }

    fn compare(&self, delivery: Delivery) -> Verdict {
        let row = self.seqs.get(&delivery).map(|seq| &self.ledger[seq]);
        match (self.items.get(&delivery), row) {
            (None, row) => {
                require!(row.is_none(), Ledger, "{row:?} has finished, and is kept");
            }
            (Some(item), None) => {
                require!(!item.below_cut, NothingLost, "the cut drops {item:?}");
                let spent = item.progress.attempts;
                require!(spent == 0, BoundedRetries, "the attempts of {item:?} are not saved");
            }
            (Some(item), Some(row)) => {
                require!(item.below_cut, Ledger, "{row:?} is stored above the cut");
                require!(item.sight == row.sight, Faithful, "{item:?} is stored as {row:?}");
                let same = item.progress == row.progress;
                require!(same, BoundedRetries, "{item:?} is stored as {row:?}");
            }
        }
        Ok(())
    }
}

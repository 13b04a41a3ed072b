mod copies;
mod frames;
mod fuzz;
mod ledger;
mod live;
mod returns;
mod writes;

use std::time::{Duration, Instant};

use super::share::{Role, Share};

/// Plays hosts against each other, with each queue passing along its line as the broker would.
#[test]
fn queues_spread_evenly_from_any_start_and_then_stay_put() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (hosts, queues) = (random.usize(1..6), random.usize(1..12));
        let shares: Vec<_> = (0..hosts).map(|_| Share::new(queues)).collect();
        let mut now = Instant::now();
        let mut lines: Vec<Vec<usize>> = Vec::new();
        for queue in 0..queues {
            let mut line: Vec<_> = (0..hosts).collect();
            random.shuffle(&mut line[usize::from(seed % 2 == 0)..]);
            shares[line[0]].set(queue, Role::Owner, now);
            lines.push(line);
        }

        let mut last_move = 0;
        for round in 0..200 {
            now += Duration::from_secs(1);
            let loads: Vec<_> = shares.iter().map(Share::load).collect();
            let mut order: Vec<_> = (0..queues).collect();
            random.shuffle(&mut order);
            for queue in order {
                let line = &mut lines[queue];
                let owner = &shares[line[0]];
                if line[1..].iter().any(|&standby| owner.yields(queue, loads[standby], now)) {
                    owner.set(queue, Role::Standby, now);
                    line.rotate_left(1);
                    shares[line[0]].set(queue, Role::Owner, now);
                    last_move = round;
                }
            }
        }
        let loads: Vec<_> = shares.iter().map(Share::load).collect();
        let spread = loads.iter().max().unwrap() - loads.iter().min().unwrap();
        assert!(spread <= 1 && last_move < 100, "seed {seed}: {loads:?} after {last_move}");
    }
}

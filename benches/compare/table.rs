//! Samples of both sides, and their ratios.

use std::{fmt, time::Instant};

#[derive(Clone, Copy)]
pub enum Side {
    Ours,
    Peer,
}

#[derive(Default)]
pub struct Table(Vec<(String, [Vec<f64>; 2])>);

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

pub fn percentile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)]
}

impl Table {
    pub fn add(&mut self, row: &str, side: Side, sample: f64) {
        eprintln!("{row}: {} {sample:.1}", ["k3d-gpu", "peer"][side as usize]);
        let index = self.0.iter().position(|(name, _)| name == row).unwrap_or_else(|| {
            self.0.push((row.into(), Default::default()));
            self.0.len() - 1
        });
        self.0[index].1[side as usize].push(sample);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "| work | k3d-gpu | peer | ratio | spread |\n|---|--:|--:|--:|--:|")?;
        for (name, [ours, peer]) in self.0.iter().filter(|(_, sides)| sides.iter().all(|samples| !samples.is_empty())) {
            let ratios = Vec::from_iter(ours.iter().zip(peer).map(|(ours, peer)| ours / peer));
            let [ours, peer] = [ours, peer].map(|samples| percentile(samples, 0.5));
            let digits = usize::from(ours.min(peer) < 30.0 && (ours.fract(), peer.fract()) != (0.0, 0.0));
            let (least, most) = (percentile(&ratios, 0.0), percentile(&ratios, 1.0));
            writeln!(
                out,
                "| {name} | {ours:.digits$} | {peer:.digits$} | {:.2} | {least:.2}–{most:.2} |",
                ours / peer
            )?;
        }
        Ok(())
    }
}

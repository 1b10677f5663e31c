//! Takes output of any length, and keeps its start and its end.

use tokio::io::{AsyncWrite, sink};
use tokio_util::io::InspectWriter;

/// Of each stream, at each end. The whole answer then fits what clients pass to a model.
pub(super) const KEPT: usize = 12 << 10;

#[derive(Default)]
pub(super) struct Capped {
    start: Vec<u8>,
    end: Vec<u8>,
    total: usize,
}

impl Capped {
    fn add(&mut self, data: &[u8]) {
        self.total += data.len();
        let (for_start, rest) = data.split_at(data.len().min(KEPT - self.start.len()));
        self.start.extend_from_slice(for_start);
        self.end.extend_from_slice(&rest[rest.len().saturating_sub(KEPT)..]);
        self.end.drain(..self.end.len().saturating_sub(KEPT));
    }

    pub(super) fn writer(&mut self) -> impl AsyncWrite + Unpin {
        InspectWriter::new(sink(), |data| self.add(data))
    }

    pub(super) fn is_cut(&self) -> bool {
        self.total > 2 * KEPT
    }

    pub(super) fn text(&self) -> String {
        let cut = if self.is_cut() { format!("\n[{} bytes are cut here]\n", self.total - 2 * KEPT) } else { "".into() };
        String::from_utf8_lossy(&[&self.start, cut.as_bytes(), &self.end].concat()).into_owned()
    }
}

#[test]
fn output_is_whole_up_to_the_cap_and_then_says_how_much_is_cut() {
    let fitting = format!("a{}z", "é".repeat(KEPT - 1));
    for size in [1, 1000, 3 * KEPT] {
        let mut capped = Capped::default();
        fitting.as_bytes().chunks(size).for_each(|piece| capped.add(piece));
        assert!(capped.text() == fitting && !capped.is_cut());
        capped.add(b"more");
        let text = capped.text();
        assert!(text.starts_with("aé") && text.ends_with("ézmore") && text.contains("\n[4 bytes are cut here]\n"));
    }
}

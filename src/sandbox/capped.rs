//! Takes output of any length, and keeps its start and its end.

use std::collections::VecDeque;

use tokio::io::{AsyncWrite, sink};
use tokio_util::io::InspectWriter;

pub(crate) struct Capped {
    /// The bytes that it keeps at each end.
    kept: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    total: usize,
}

impl Capped {
    pub(crate) fn keeping(kept: usize) -> Self {
        Self { kept, start: Vec::new(), end: VecDeque::new(), total: 0 }
    }

    fn add(&mut self, data: &[u8]) {
        self.total += data.len();
        let (for_start, rest) = data.split_at(data.len().min(self.kept - self.start.len()));
        self.start.extend_from_slice(for_start);
        self.end.extend(&rest[rest.len().saturating_sub(self.kept)..]);
        self.end.drain(..self.end.len().saturating_sub(self.kept));
    }

    pub(crate) fn writer(&mut self) -> impl AsyncWrite + Unpin {
        InspectWriter::new(sink(), |data| self.add(data))
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.total > 2 * self.kept
    }

    pub(crate) fn text(&self) -> String {
        let cut =
            if self.is_cut() { format!("\n[{} bytes are cut here]\n", self.total - 2 * self.kept) } else { "".into() };
        let (end, more) = self.end.as_slices();
        String::from_utf8_lossy(&[&self.start, cut.as_bytes(), end, more].concat()).into_owned()
    }
}

#[test]
fn output_is_whole_up_to_the_cap_and_then_says_how_much_is_cut() {
    const KEPT: usize = 4096;
    let fitting = format!("a{}z", "é".repeat(KEPT - 1));
    for size in [1, 1000, 3 * KEPT] {
        let mut capped = Capped::keeping(KEPT);
        fitting.as_bytes().chunks(size).for_each(|piece| capped.add(piece));
        assert!(capped.text() == fitting && !capped.is_cut());
        capped.add(b"more");
        let text = capped.text();
        assert!(text.starts_with("aé") && text.ends_with("ézmore") && text.contains("\n[4 bytes are cut here]\n"));
    }
}

//! What `run_code` tells a model of a cell.

use serde_json::json;

use super::answer::{Answer, USUAL_SIZE, size_of};
use crate::serve::interpreter::{Outcome, STATE_LOST, cause_of_death};

pub(super) fn answer_to(mut outcome: Outcome) -> Answer {
    let mut size = size_of(&json!([outcome.stdout, outcome.stderr, outcome.value, outcome.traceback]));
    let count = outcome.images.len();
    outcome.images.retain(|image| {
        size += image.data.len() + image.mime_type.len();
        size <= USUAL_SIZE
    });
    let left_out = outcome.figures_left_out.saturating_add(count - outcome.images.len());
    let mut notes = Vec::new();
    if outcome.was_lost_before {
        notes.push(format!("before this code ran, {STATE_LOST}"));
    }
    match (outcome.died, outcome.timed_out) {
        (Some(_), true) => notes.push(format!("the code ran past its timeout and ignored the interrupt; {STATE_LOST}")),
        (Some(status), false) => notes.push(format!("{}; {STATE_LOST}", cause_of_death(status))),
        (None, true) => notes
            .push("the code ran past its timeout and was interrupted, with the programs that it had started".into()),
        (None, false) => {}
    }
    if outcome.died.is_some() {
        notes.push("A server that earlier code started may have ended too".into());
    }
    if left_out > 0 {
        notes.push(format!("{left_out} figures are left out, as too many or too large"));
    }
    let reason = match (outcome.timed_out, outcome.died.is_some(), outcome.traceback.is_some()) {
        (true, ..) => "timeout",
        (_, true, _) => "died",
        (_, _, true) => "raised",
        _ => "finished",
    };
    let mut result = json!({
        "reason": reason,
        "stdout": outcome.stdout,
        "stderr": outcome.stderr,
        "value": outcome.value,
        "figures": outcome.images.len(),
        "truncated": outcome.truncated,
        "state_lost": outcome.was_lost_before || outcome.died.is_some(),
    });
    let note = Some(notes.join(". ")).filter(|note| !note.is_empty());
    json_patch::merge(&mut result, &json!({"traceback": outcome.traceback, "note": note}));
    Answer { fields: result, images: outcome.images }
}

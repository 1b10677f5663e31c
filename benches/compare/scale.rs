//! `sandbox down --dry-run` beside many sandboxes of others'. The peer is itself, beside a tenth as many.

use std::process::Stdio;

use crate::{
    support::{fixtures::*, *},
    table::{Side, Table, milliseconds},
};

pub fn compare(table: &mut Table) {
    let cluster = Cluster::up();
    // This controller's image cannot be pulled, so nobody makes pods for them.
    cluster.k3d("sandbox up --no-wait --controller upstream").ok();
    for (side, added) in [(Side::Peer, 0..1_000), (Side::Ours, 1_000..10_000)] {
        cluster.create_all(added.map(|index| sandbox("default", &format!("theirs-{index}"))));
        std::thread::sleep(std::time::Duration::from_secs(10));
        for _ in 0..5 {
            let row = "`down --dry-run` beside 10,000 / beside 1,000";
            table.add(&format!("{row}, ms"), side, milliseconds(|| drop(cluster.k3d("sandbox down --dry-run").ok())));
            let (_, megabytes) =
                with_peak_memory(&cluster.command("sandbox down --dry-run -o json"), Stdio::null(), Stdio::null());
            table.add(&format!("{row}, MB"), side, megabytes);
        }
    }
}

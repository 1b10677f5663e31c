//! What packages cost.

use std::time::Duration;

use crate::{
    support::*,
    table::{Side, Table, milliseconds},
};

const ROUNDS: usize = 31;

/// Each side has a cluster to itself, with one warm sandbox.
pub fn compare(table: &mut Table) {
    let with_pandas = Cluster::up();
    with_pandas.write("p.yaml", "pools: {data: {packages: [pandas]}}");
    // The installer's settings are part of the image's name.
    let k3d = |cluster: &Cluster, line: &str| {
        let wheels = tools().join("wheels");
        run(cluster.command(line).env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", wheels)).ok();
    };
    k3d(&with_pandas, "sandbox up -f p.yaml");
    let plain = Cluster::up();
    plain.k3d("sandbox up").ok();
    for _ in 0..ROUNDS {
        for (cluster, side, up) in
            [(&with_pandas, Side::Ours, "sandbox up -f p.yaml"), (&plain, Side::Peer, "sandbox up")]
        {
            let mut measure = |row: &str, line: &str| {
                // The clusters' own work after the last step would be charged to this one.
                std::thread::sleep(Duration::from_secs(2));
                table.add(row, side, milliseconds(|| k3d(cluster, line)));
            };
            measure("`sandbox up -f` with pandas / `sandbox up`, nothing to do, ms", up);
            measure("warm `run -- python3 -c pass` with pandas / without, ms", "sandbox run -- python3 -c pass");
            k3d(cluster, up);
        }
    }
}

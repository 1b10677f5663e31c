//! What packages and the built-in image's contents cost.

use std::time::Duration;

use crate::{
    support::*,
    table::{Side, Table, milliseconds},
};

const ROUNDS: usize = 31;
const STARTS: usize = 5;

/// Each side has a cluster to itself, with one warm sandbox.
pub fn compare(table: &mut Table) {
    let with_pandas = Cluster::up();
    with_pandas.write("p.yaml", "pools: {data: {packages: [pandas]}}");
    // The installer's settings are part of the image's name.
    let k3d = |cluster: &Cluster, line: &str| {
        let wheels = k3d_gpu::host::programs::tools().join("wheels");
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

/// The peer is an `earlier` k3d-gpu.
pub fn image_growth(table: &mut Table, earlier: &str) {
    const COLD: &str = "from nothing, with an empty cache / the earlier k3d-gpu, ms";
    const CACHED: &str = "from nothing, with the layer cached / the earlier k3d-gpu, ms";
    let first_result = |program: &str, cache: &std::path::Path| {
        let cluster = Cluster::planned();
        milliseconds(|| {
            for line in ["up --driver local", "sandbox up", "sandbox run -- python3 -c pass"] {
                let mut command = isolated(program, cluster.home.path(), line);
                run(command.env("K3D_GPU_CLUSTER", &cluster.name).env("K3D_GPU_CACHE_DIR", cache)).ok();
            }
        })
    };
    for _ in 0..STARTS {
        let cache = tempfile::tempdir().unwrap();
        table.add(COLD, Side::Ours, first_result(BINARY, cache.path()));
        table.add(CACHED, Side::Ours, first_result(BINARY, cache.path()));
        let before = first_result(earlier, cache.path());
        table.add(COLD, Side::Peer, before);
        table.add(CACHED, Side::Peer, before);
    }
}

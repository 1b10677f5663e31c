//! A command through E2B's Python SDK, against `docker exec` in the same image.

use std::path::Path;

use crate::{
    engine::{Engine, await_calm},
    support::*,
    table::{Side, Table, percentile},
};

const ROUNDS: usize = 5;
const COMMANDS: usize = 100;
const PROGRAM: &str = r#"import e2b, sys, time
run = e2b.Sandbox.create().commands.run
def once():
    began = time.perf_counter()
    run("true")
    return (time.perf_counter() - began) * 1000
print([once() for _ in range(int(sys.argv[1]))])"#;

pub fn compare(table: &mut Table, program: &Path) {
    const ROWS: [(&str, f64); 2] = [("median", 0.5), ("95th percentile", 0.95)];
    let cluster = Cluster::up();
    cluster.k3d("sandbox up --replicas 0").ok();
    let engine = Engine::with_image_of(&cluster, program);
    let container = engine.start_container();
    for _ in 0..ROUNDS {
        await_calm();
        let mut python = cluster.command("e2b --");
        python.arg(tools().join("e2b/bin/python")).args(["-c", PROGRAM, &COMMANDS.to_string()]);
        let ours: Vec<f64> = serde_json::from_str(&run(&mut python).ok().stdout).unwrap();
        await_calm();
        let peer = engine.time(COMMANDS, 1, &format!("docker exec {container} true"));
        for (name, share) in ROWS {
            let row = format!("`commands.run(\"true\")` / `docker exec`, {name}, ms");
            table.add(&row, Side::Ours, percentile(&ours, share));
            table.add(&row, Side::Peer, percentile(&peer, share));
        }
    }
}

//! Sets k3d-gpu beside what a user would run instead. `docs/performance.md` has the method.
//!
//! usage: cargo bench --bench compare -- [commands] [scale] [start] [pools] [gateway] [agent] [controller]
//!        [--peer 'PROGRAM FLAGS'] [--earlier K3D_GPU]

mod agent;
mod commands;
mod controller;
mod gateway;
mod pools;
mod scale;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod table;

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let peer = arguments.iter().skip_while(|word| *word != "--peer").nth(1);
    let earlier = arguments.iter().skip_while(|word| *word != "--earlier").nth(1);
    let parts = ["commands", "scale", "start", "pools", "gateway", "agent", "controller"];
    let named = Vec::from_iter(parts.into_iter().filter(|part| arguments.iter().any(|word| word == part)));
    let mut table = table::Table::default();
    for part in if named.is_empty() { &parts[..] } else { &named } {
        match (*part, peer) {
            ("commands", _) => commands::compare(&mut table),
            ("scale", _) => scale::compare(&mut table),
            ("start", _) => {
                commands::from_nothing(&mut table);
                if let Some(program) = earlier {
                    pools::image_growth(&mut table, program);
                }
            }
            ("pools", _) => pools::compare(&mut table),
            ("gateway", _) => gateway::compare(&mut table),
            ("agent", _) => agent::compare(&mut table),
            (_, Some(peer)) => controller::compare(&mut table, peer),
            (_, None) => eprintln!("the controller is not measured: name another's program with --peer"),
        }
    }
    print!("{table}");
}

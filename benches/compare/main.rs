//! Sets k3d-gpu beside what a user would run instead. `docs/reference/performance.md` has the method.
//!
//! usage: cargo bench --bench compare -- [commands] [scale] [start] [pools] [gateway] [agent] [stream] [batch]
//!        [e2b] [controller] [--peer 'PROGRAM FLAGS'] [--engine PROGRAM]

mod agent;
mod batch;
mod commands;
mod controller;
mod e2b;
mod engine;
mod gateway;
mod pools;
mod scale;
mod stream;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod table;
mod usage;

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if arguments.first().is_some_and(|word| word == engine::TIME) {
        return engine::print_times(&arguments[1..]);
    }
    let engine = arguments.iter().skip_while(|word| *word != "--engine").nth(1);
    let peer = arguments.iter().skip_while(|word| *word != "--peer").nth(1);
    let parts = ["commands", "scale", "start", "pools", "gateway", "agent", "stream", "batch", "e2b", "controller"];
    let named = Vec::from_iter(parts.into_iter().filter(|part| arguments.iter().any(|word| word == part)));
    for part in if named.is_empty() { &parts[..] } else { &named } {
        println!("{part}\n");
        let mut table = table::Table::default();
        match (*part, peer) {
            ("commands", _) => commands::compare(&mut table),
            ("scale", _) => scale::compare(&mut table),
            ("start", _) => commands::from_nothing(&mut table),
            ("pools", _) => pools::compare(&mut table),
            ("gateway", _) => gateway::compare(&mut table),
            ("agent", _) => agent::compare(&mut table),
            ("stream" | "batch" | "e2b", _) => match engine {
                Some(program) if *part == "batch" => batch::compare(&mut table, program.as_ref()),
                Some(program) if *part == "e2b" => e2b::compare(&mut table, program.as_ref()),
                Some(program) => stream::compare(&mut table, program.as_ref()),
                None => {
                    eprintln!("runs are not set against Docker's: name a program that starts an engine with --engine");
                    continue;
                }
            },
            (_, Some(peer)) => controller::compare(&mut table, peer),
            (_, None) => {
                eprintln!("the controller is not measured: name another's program with --peer");
                continue;
            }
        }
        println!("{table}");
    }
}

//! Calls of `k3d-gpu mcp`, against the commands that would do the same in the same sandbox.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Stdio},
    time::Duration,
};

use crate::{
    support::*,
    table::{Side, Table, milliseconds},
};

const ROUNDS: usize = 21;

struct Client {
    server: Background,
    answers: BufReader<ChildStdout>,
}

impl Client {
    fn start(cluster: &Cluster) -> Self {
        let mut server = Background::start(cluster.command("mcp").stdin(Stdio::piped()));
        let mut client = Self { answers: BufReader::new(server.child().stdout.take().unwrap()), server };
        let us = json!({"name": "compare", "version": "1"});
        client.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": us}));
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: Value) {
        self.server.child().stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params}));
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }

    fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        let mut result = self.ask("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_eq!(result["isError"], false, "{result}");
        result["structuredContent"].take()
    }
}

pub fn compare(table: &mut Table) {
    const CODE: &str = "a later `run_code` / `sandbox exec NAME -- python3 -c pass`, ms";
    const COMMAND: &str = "`execute_command` of `true` / `kubectl exec`, ms";
    let cluster = Cluster::up();
    cluster.k3d("sandbox up --replicas 0").ok();
    let mut client = Client::start(&cluster);
    let name = text(&client.call("create_sandbox", &json!({}))["sandbox_claim_name"]).to_owned();
    let pod = cluster.pod_of(&name);
    let code = json!({"sandbox_claim_name": name, "code": "pass"});
    let command = json!({"sandbox_claim_name": name, "command": "true"});
    client.call("run_code", &code);
    let mut measure = |row: &str, side: Side, work: &mut dyn FnMut()| {
        // So that no step pays for the last one's share of the CPU limit.
        std::thread::sleep(Duration::from_millis(300));
        table.add(row, side, milliseconds(work));
    };
    for _ in 0..ROUNDS {
        measure(CODE, Side::Ours, &mut || assert_eq!(client.call("run_code", &code)["reason"], "finished"));
        measure(CODE, Side::Peer, &mut || drop(cluster.k3d(&format!("sandbox exec {name} -- python3 -c pass")).ok()));
        measure(COMMAND, Side::Ours, &mut || assert_eq!(client.call("execute_command", &command)["exit_code"], 0));
        measure(COMMAND, Side::Peer, &mut || drop(cluster.kubectl(&format!("exec -n agent-sandbox {pod} -- true"))));
    }
}

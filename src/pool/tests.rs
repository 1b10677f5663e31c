//! From a pool file to its objects.

use serde_json::{Value, json};

use super::{fields::FIELDS, file, profile::Profile, render::Addresses};
use crate::{
    cluster::abilities::Abilities,
    fixtures::*,
    k8s::{items, text},
    ownership::Installation,
};

const EVERY_FIELD: &str = r#"project: 2.50
pools:
  data:
    packages: [pandas, "matplotlib>=3.9"]
    requirements: more.txt
    replicas: 2
    cpu: 1.5
    cpuRequest: 250m
    memory: 2Gi
    disk: 1Gi
    processes: 100
    cores: any
    gpu: false
    shell: false
    env: {VERSION: 3.10, COUNTRY: no, MASK: 0022, TEXT: "$(HOME)", NOTHING: null, TILDE: ~, EMPTY: , SHA: 123e456, FAR: .inf}
    runtimeClass: gvisor
    nodeSelector: {example.com/fast: true}
    tolerations: [{key: batch, operator: Equal, value: 1.10, effect: NoExecute, tolerationSeconds: 5}]
  web:
    image: example.com/node:22
    allow: ["*.example.com", "api.example.org:8443", 10.1.2.3, "[2001:db8::1]:22"]
    hostPorts: [5432, "80"]
    model: {url: "http://localhost:11434/v1", keyFrom: CARGO_PKG_NAME, name: 3.10, paths: [/files]}
"#;

fn objects(content: impl AsRef<[u8]>) -> anyhow::Result<Vec<Value>> {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("shop");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("pools.yaml"), content).unwrap();
    std::fs::write(folder.join("more.txt"), "six==1.17.0\n").unwrap();
    let profile = Profile::of_file(&folder.join("pools.yaml"))?;
    let addresses = Addresses { gateway: [10, 43, 0, 9].into(), api_server: Vec::new() };
    let fitted = profile.render(profile.file_pools(), &Abilities::default(), &addresses)?;
    Ok(fitted.iter().map(|object| object.to_json()).collect())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap()
}

fn schema() -> Value {
    serde_json::from_str(include_str!("../../share/pools.schema.json")).unwrap()
}

#[test]
fn each_field_reaches_the_pod_and_text_stays_as_it_was_written() {
    let objects = objects(EVERY_FIELD).unwrap();
    let template = find(&objects, "SandboxTemplate", "data");
    let pod = &template["spec"]["podTemplate"];
    let container = &pod["spec"]["containers"][0];
    assert_eq!(find(&objects, "SandboxWarmPool", "data")["spec"]["replicas"], 2);
    assert_eq!(
        template["metadata"]["annotations"]["k3d-gpu.io/packages"],
        r#"["matplotlib>=3.9","pandas","six==1.17.0"]"#
    );
    assert_eq!(container["resources"]["limits"], json!({"cpu": "1.5", "memory": "2Gi", "ephemeral-storage": "1Gi"}));
    assert_eq!(container["resources"]["requests"], json!({"cpu": "250m", "memory": "256Mi", "ephemeral-storage": "0"}));
    assert_eq!(pod["metadata"]["labels"], json!({"k3d-gpu.io/pool": "data", "k3d-gpu.io/cores": "any"}));
    assert_eq!(
        pod["metadata"]["annotations"],
        json!({"k3d-gpu.io/processes": "100", "k3d-gpu.io/keeps-files": "false"})
    );
    let variable =
        |name: &str| items(&container["env"]).iter().find(|it| it["name"] == name).map(|it| it["value"].clone());
    for (name, value) in [
        ("VERSION", "3.10"),
        ("COUNTRY", "no"),
        ("MASK", "0022"),
        ("TEXT", "$$(HOME)"),
        ("NOTHING", "null"),
        ("TILDE", "~"),
        ("EMPTY", ""),
        ("SHA", "123e456"),
        ("FAR", ".inf"),
    ] {
        assert_eq!(variable(name).unwrap(), value);
    }
    assert_eq!(variable("SANDBOX_SHELL"), None);
    assert_eq!(template["metadata"]["annotations"]["k3d-gpu.io/project"], "2.50");
    let of_web = &find(&objects, "SandboxTemplate", "web")["spec"]["podTemplate"]["spec"]["containers"][0]["env"];
    assert!(items(of_web).contains(&json!({"name": "OPENAI_MODEL", "value": "3.10"})), "{of_web}");
    assert_eq!(pod["spec"]["runtimeClassName"], "gvisor");
    assert_eq!(pod["spec"]["nodeSelector"], json!({"example.com/fast": "true"}));
    assert_eq!(
        pod["spec"]["tolerations"],
        json!([{"key": "batch", "operator": "Equal", "value": "1.10", "effect": "NoExecute", "tolerationSeconds": 5}])
    );
}

#[test]
fn a_pool_with_no_field_has_the_defaults_and_no_way_out() {
    let objects = objects("pools: {bare: }").unwrap();
    assert_eq!(objects.len(), 4);
    let template = &find(&objects, "SandboxTemplate", "bare")["spec"];
    let resources = &template["podTemplate"]["spec"]["containers"][0]["resources"];
    assert_eq!(resources["limits"], json!({"cpu": "1", "memory": "1Gi", "ephemeral-storage": "10Gi"}));
    assert_eq!(resources["requests"]["cpu"], "100m");
    assert_eq!(template["networkPolicy"]["egress"], json!([]));
    let pod = &template["podTemplate"]["spec"];
    assert_eq!(pod["securityContext"]["sysctls"], json!([{"name": "net.ipv4.ping_group_range", "value": "1 0"}]));
    assert_eq!(pod["initContainers"][0]["name"], "k3d-gpu-check-network");
    // Without the label that the profile's policy lets out.
    let labels = json!({"k3d-gpu.io/pool": "bare", "k3d-gpu.io/cores": "efficient"});
    assert_eq!(template["podTemplate"]["metadata"]["labels"], labels);
    let policy = &find(&objects, "NetworkPolicy", "k3d-gpu-pool-bare")["spec"];
    assert_eq!(policy["podSelector"], json!({"matchLabels": {"k3d-gpu.io/pool": "bare"}}));
    assert_eq!([&policy["policyTypes"], &policy["egress"]], [&json!(["Ingress", "Egress"]), &Value::Null]);
}

#[test]
fn a_file_as_people_save_it_reads_like_the_clean_one() {
    let clean = "pools:\n  a:\n    replicas: 2\n    cpu: 0.5\n    shell: false\n    env: {N: 1}\n  b:\n";
    let expected = objects(clean).unwrap();
    let as_json = "{\n\t\"$schema\": \"x\",\n\t\"pools\": {\n\t\t\"b\": {},\n\t\t\"a\": {\"replicas\": 2, \"cpu\": 0.5, \"shell\": false, \"env\": {\"N\": 1}}\n\t}\n}";
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# pools\n---\n---\n{}---\n# nothing\n", clean.replace("2\n", "2 # warm\n")),
        clean.replace("  b:", "---\npools:\n  b:\n    env:\n    packages: []"),
        "pools: {b: {}, a: {replicas: '2', cpu: \"0.5\", shell: 'false', env: {N: '1'}}}".into(),
        clean.replace("false", "no"),
        clean.replace('\n', "\r"),
        format!(
            "x-small: &small {{cpu: 0.5, env: {{N: 1}}}}\n{}",
            clean.replace("cpu: 0.5", "<<: *small").replace("env:", "x-old:")
        ),
        as_json.into(),
    ] {
        assert_eq!(objects(&variant).unwrap(), expected, "{variant}");
    }
}

#[test]
fn a_mistake_names_the_file_the_pool_the_field_and_what_is_right_and_the_schema_agrees() {
    let schema = jsonschema::validator_for(&schema()).unwrap();
    assert!(schema.is_valid(&crate::k8s::yaml::documents_of_text(EVERY_FIELD, "it").unwrap()[0]));
    assert!(schema.is_valid(&yaml("x-a: 1\npools: {a: {x-b: 1}}")[0]));
    let tolerations = format!("tolerations: [{}]", "{operator: Exists},".repeat(51));
    let labels = format!("nodeSelector: {{{}}}", String::from_iter((0..51).map(|number| format!("a{number}: b,"))));
    let long_name = format!("model: {{url: 'https://example.com', name: {}}}", "a".repeat(257));
    for (pool, expected) in [
        (tolerations.as_str(), "tolerations: it is over the limit of 50"),
        (&labels, "nodeSelector: it is over the limit of 50"),
        (&long_name, "model: name: write the model's name, in at most 256 bytes"),
        ("model: {url: 'https://example.com', api: other}", "model: api: write openai, anthropic or azure"),
        ("replica: 2", "replica is not a field; the fields are image, user"),
        ("replicas: -1", "replicas: write a whole number from 0 to 65535"),
        ("replicas: 1.5", "replicas: write a whole number"),
        ("replicas: 70000", "replicas: write a whole number"),
        ("memory: 2GB", "memory: Kubernetes has no such unit; write 2Gi"),
        ("memory: 512", "memory: that is in bytes; write 512Mi"),
        ("disk: 512m", "disk: m means thousandths of a byte; write 512Mi"),
        ("cpu: 1Gi", "cpu: CPU is counted in cores"),
        ("processes: 1", "processes: write a whole number from 16"),
        ("cores: fast", "cores: write efficient or any"),
        ("gpu: 2", "gpu: write true or false"),
        ("packages: pandas", "packages: write a list"),
        ("packages: [./tool]", "packages: the entry that starts with `./tool` is not a requirement"),
        ("user: alice", "user: write a uid such as 1000, root, or image"),
        ("user: -1", "user: write a uid"),
        ("workdir: src", "workdir: write image for the image's own, or a folder"),
        ("setup: {a: b}", "setup: line 1: write a line for the shell"),
        ("volumes: [./data]", "volumes: entry 1: write SOURCE:PATH"),
        ("volumes: ['./data:/data:z']", "volumes: entry 1: write SOURCE:PATH"),
        ("volumes: ['./data:data']", "volumes: entry 1: write an absolute path"),
        ("image: 'a b'", "image: write an image reference"),
        ("env: [A=1]", "env: write a map"),
        ("runtimeClass: A_B", "runtimeClass: write the name of a RuntimeClass"),
        ("tolerations: [{kee: a}]", "tolerations: kee is not a field"),
        ("tolerations: [{effect: Never}]", "tolerations: effect: write NoSchedule or"),
        ("allow: example.com", "allow: write a list"),
        ("allow: [a.example.com, 'https://me:sk-secret@example.com']", "allow: entry 2: write HOST, HOST:PORT or"),
        ("allow: ['*']", "allow: entry 1: write HOST"),
        ("allow: ['a.*.example.com']", "allow: entry 1: write HOST"),
        ("allow: [10.0.0.0/8]", "allow: entry 1: write HOST"),
        ("allow: [5432]", "allow: entry 1: write HOST"),
        ("hostPorts: [0]", "hostPorts: entry 1: write a whole number from 1 to 65535"),
        ("model: {url: 'https://example.com', paths: [files]}", "model: paths: entry 1: write a path"),
        ("model: {url: 'https://example.com', paths: [/a/../b]}", "model: paths: entry 1: write a path"),
        ("model: {url: 'https://example.com', name: [a]}", "model: name: write the model's name"),
        ("tolerations: [a]", "tolerations: write a list"),
        ("model: small", "model: write a map"),
        ("model: {name: small}", "model: write a map"),
        ("model: {url: 'api.example.com/sk-secret'}", "model: url: write an http or https URL"),
        ("model: {url: 'https://me:sk-secret@example.com'}", "model: url: it holds a login"),
        ("model: {url: 'https://example.com', key: sk-secret}", "model: key is not a field"),
        ("model: {url: 'https://example.com', keyFrom: sk-secret}", "model: keyFrom: write the name of the variable"),
    ] {
        let text = format!("pools: {{data: {{{pool}}}}}");
        let error = format!("{:#}", objects(&text).unwrap_err());
        assert!(error.contains(&format!("pools.yaml: pool data: {expected}")) && !error.contains("secret"), "{error}");
        assert!(!schema.is_valid(&yaml(&text)[0]), "{pool}");
    }
    for (text, expected) in [
        ("", "holds no pool"),
        ("- a", "is not a pool file"),
        ("pool: {a: }", "pool is not a field of a pool file"),
        ("project: [a]\npools: {a: }", "project: write a name"),
        ("project: ''\npools: {a: }", "project: write a name"),
        ("project: a\npools: {a: }\n---\nproject: b", "project: the file names two"),
        ("pools: [a]", "pools is not a map"),
        ("pools: {a: 1}", "pool a: write its fields below its name"),
        ("pools: {A_b: }", "pool A_b: write a name of at most 50"),
        ("pools: {python-ecores: }", "choose another"),
        ("pools:\n  a: {cpu: 1}\n  a: {cpu: 2}", "pools.yaml:3: a appears twice"),
        ("pools:\n  a:\n    cpu: 1\n    cpu: 2", "cpu appears twice"),
        ("pools: {a: }\n---\npools: {a: }", "pool a appears twice"),
        ("pools: {a: {cpu: 1, cpuRequest: 2}}", "cpuRequest: it is above the limit of 1"),
        ("pools: {a: {requirements: absent.txt}}", "requirements: cannot read"),
        ("pools: {a: {allow: [*.example.org]}}", "put it in quotes, as in \"*.example.org\""),
        ("pools:\n  a:\n    allow:\n      - *.example.org:22", "pools.yaml:4: a word that starts with *"),
        (
            "pools:\n  a:\n    env:\n      WORD: !bang",
            "pools.yaml:4: a word that starts with ! is a tag; put it in quotes",
        ),
        ("pools:\n  a:\n    env:\n      AT: @home", "put quotes around text"),
        ("pools: {a: {env: {PATH: '/app/bin:$PATH'}}}", "env: PATH: a $ is not expanded"),
        ("pools: {a: {env: {PATH: '$HOME/bin:/bin'}}}", "such as /app/bin:/tmp/.local/bin:"),
        ("pools: {a: {env: {LD_LIBRARY_PATH: '/a:${LD_LIBRARY_PATH}'}}}", "write all of it out"),
        ("pools: {a: {tolerations: [{key: 'a b'}]}}", "tolerations: key: write it as the node's taint"),
        ("pools: {a: {model: {url: 'https://example.com/openai/deployments/a', api: azure}}}", "end the URL before"),
        ("pools: {a: {env: {1A: b}}}", "env: 1A: write a name of letters"),
        ("pools: {a: {env: {NVIDIA_VISIBLE_DEVICES: all}}}", "k3d-gpu sets this one"),
        ("pools: {a: {allow: ['example.com:0']}}", "entry 1: write a port"),
        ("pools: {a: {allow: ['5432']}}", "entry 1: write HOST"),
        ("pools: {a: {allow: [example.com], env: {https_proxy: b}}}", "env: https_proxy: k3d-gpu points this one"),
        ("pools: {a: {model: {url: 'http://example.com', keyFrom: gsk_secret}}}", "keyFrom: that variable is not set"),
        ("pools: {a: {nodeSelector: {a: 'b,c'}}}", "nodeSelector: a: write a label"),
    ] {
        let error = format!("{:#}", objects(text).unwrap_err());
        assert!(error.contains("pools.yaml") && error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn the_schema_and_the_manual_have_each_field() {
    let schema = schema();
    let mut fields = FIELDS;
    fields.sort();
    assert_eq!(Vec::from_iter(schema["definitions"]["pool"]["properties"].as_object().unwrap().keys()), fields);
    let manual = std::fs::read_to_string(repository().join("docs/reference/pool-file.md")).unwrap();
    assert!(fields.iter().all(|field| manual.contains(&format!("`{field}`"))));
}

#[test]
fn a_files_project_is_its_work_tree_or_else_its_folder() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("shop/deploy/pools.yaml");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "pools: {a: }").unwrap();
    assert_eq!(file::read(&file).unwrap().project, "deploy");
    std::fs::write(scratch.path().join("shop/.git"), "gitdir: elsewhere").unwrap();
    assert_eq!(file::read(&file).unwrap().project, "shop");
}

#[test]
fn the_public_pool_may_not_reach_an_api_server_with_a_public_address() {
    let profile = Profile::load().unwrap();
    let live = Installation::judge(Vec::new(), Vec::new(), &[], &[]);
    let pools = profile.pools(&Default::default(), "me", None, &live);
    let addresses = Addresses { gateway: [10, 43, 0, 9].into(), api_server: vec![[203, 0, 113, 7].into()] };
    let objects = profile.render(&pools, &Abilities::default(), &addresses).unwrap();
    let rules = objects.iter().flat_map(|it| [it.at("/spec/egress/1/to"), it.at("/spec/networkPolicy/egress/1/to")]);
    let last_exceptions = |to: &Value| Some([0, 1].map(|index| items(&to[index]["ipBlock"]["except"]).last().cloned()));
    let found = Vec::from_iter(rules.filter(|to| to.is_array()).filter_map(last_exceptions));
    assert_eq!(found, vec![[Some(json!("203.0.113.7/32")), Some(json!("fe80::/10"))]; 2]);
}

#[test]
fn off_a_local_cluster_a_sandbox_gets_its_folders_and_proxy_settings_from_its_pod() {
    let objects =
        objects("pools: {a: {allow: [example.com], memory: 8Mi}, b: {hostPorts: [1], env: {JAVA_TOOL_OPTIONS: own}}}");
    let objects = objects.unwrap();
    let pod = |pool| &find(&objects, "SandboxTemplate", pool)["spec"]["podTemplate"]["spec"];
    let variable = |pool, name: &str| {
        items(&pod(pool)["containers"][0]["env"]).iter().find(|it| it["name"] == name).unwrap()["value"].to_string()
    };
    assert_eq!([variable("a", "NODE_USE_ENV_PROXY"), variable("a", "USER")], [r#""1""#, r#""sandbox""#]);
    assert!(variable("a", "JAVA_TOOL_OPTIONS").contains("-Dhttps.proxyHost=10.43.0.9 -Dhttps.proxyPort=3128"));
    assert_eq!(variable("b", "JAVA_TOOL_OPTIONS"), r#""own""#);
    let mounted = Vec::from_iter(items(&pod("a")["containers"][0]["volumeMounts"]).iter().map(|it| &it["mountPath"]));
    assert_eq!(mounted, ["/home/user", "/workspace", "/large_tool_results", "/conversation_history", "/dev/shm"]);
    assert_eq!(pod("a")["volumes"][4]["emptyDir"], json!({"medium": "Memory", "sizeLimit": "7168Ki"}));
}

#[test]
fn a_claim_may_add_variables_unless_one_could_choose_its_gpus() {
    let objects = objects("pools: {plain: {}, with-gpu: {gpu: true}}").unwrap();
    let policy = |pool| text(&find(&objects, "SandboxTemplate", pool)["spec"]["envVarsInjectionPolicy"]);
    assert_eq!([policy("plain"), policy("with-gpu")], ["Allowed", "Disallowed"]);
}

//! A Debian image, from the files that `scripts/setup --dev` made.

use super::{Cluster, json, run, tools};

pub const DEBIAN: &str = "example.com/library/debian:12";

/// Its apt asks `packages.example.com`. `config` is the image's configuration, such as its `User`.
pub fn import(cluster: &Cluster, mut config: serde_json::Value) {
    const PACK: &str = r#"cd debian && cp "$0/debian/root.tar" . && tar -cf apt.tar etc
        id() { echo "\"sha256:$(sha256sum "$1" | cut -d ' ' -f 1)\""; }
        echo "$1" | sed "s/\"LAYERS\"/[$(id root.tar),$(id apt.tar)]/" >config.json
        tar -cf ../debian.tar root.tar apt.tar config.json manifest.json && rm root.tar"#;
    cluster.write("debian/etc/apt/sources.list", "deb [trusted=yes] http://packages.example.com/debian ./\n");
    let manifest = json!([{"Config": "config.json", "RepoTags": [DEBIAN], "Layers": ["root.tar", "apt.tar"]}]);
    cluster.write("debian/manifest.json", manifest.to_string());
    config["Env"] = json!(["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]);
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let rootfs = json!({"type": "layers", "diff_ids": "LAYERS"});
    let config = json!({"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs});
    run(cluster.tool("sh", "-ec").arg(PACK).arg(tools()).arg(config.to_string())).ok();
    cluster.k3d("image import debian.tar").ok();
}

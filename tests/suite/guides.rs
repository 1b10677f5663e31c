//! Guides, typed as they are written.

use std::fs;

use crate::support::{internet::*, *};

/// Saves each file that the page shows, runs each command, and compares what it shows of their output.
fn follow(cluster: &Cluster, page: &str) {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let parts = Vec::from_iter(page.split("```"));
    // Its `python3` has E2B's packages.
    let start = format!("set -e; PATH={}/e2b/bin:$PATH", tools().display());
    let typed = |line: &str| cluster.paste(&cluster.command(""), &format!("{start}\n{line}")).ok().stdout;
    for [text, block] in parts.as_chunks().0 {
        match block.split_once('\n').unwrap() {
            ("sh", lines) => drop(typed(lines)),
            ("console", lines) => {
                let is_typed = |line: &&str| line.starts_with(['$', '>']);
                let (commands, shown): (Vec<_>, Vec<_>) = lines.lines().partition(is_typed);
                let printed = typed(&Vec::from_iter(commands.iter().map(|line| &line[2..])).join("\n"));
                assert_eq!(Vec::from_iter(printed.lines()), shown);
            }
            (_, content) => {
                let name = text.rsplit_once("Save this as `").unwrap().1.split('`').next().unwrap();
                cluster.write(name, content);
            }
        }
    }
}

/// Its test needs a package from the registry.
fn write_node_project(cluster: &Cluster) {
    cluster.write("www/package/package.json", r#"{"name": "five", "version": "1.0.0"}"#);
    cluster.write("www/package/index.js", "module.exports = 5");
    run(&mut cluster.tool("tar", "-C www -czf www/five.tgz package")).ok();
    let dependencies = json!({"five": "1.0.0"});
    let five = json!({"version": "1.0.0", "resolved": "http://packages.example.com/five.tgz"});
    let packages = json!({"": {"dependencies": dependencies}, "node_modules/five": five});
    let project = json!({"dependencies": dependencies, "scripts": {"test": "node check.js"}});
    cluster.write("web/package.json", project.to_string());
    cluster.write("web/package-lock.json", json!({"lockfileVersion": 3, "packages": packages}).to_string());
    cluster.write("web/.npmrc", "registry=http://packages.example.com/\naudit=false\nupdate-notifier=false\n");
    cluster.write("web/sum.js", "module.exports = (a, b) => a - b;\n");
    cluster.write("web/check.js", "require('assert').equal(require('./sum')(2, 3), require('five'))");
}

#[test]
fn a_coding_task_works_for_c_node_and_a_package_with_no_wheel() {
    on_own_machine(|cluster| {
        let _site = Site::start(cluster, PUBLIC, 80);
        std::os::unix::fs::symlink(tools().join("debian/packages"), cluster.path("www/debian")).unwrap();
        write_node_project(cluster);
        let index = cluster.path("www/simple");
        wheels::wheel(&index, "plain", "");
        wheels::source_only(&index, "native", "import subprocess; subprocess.run(['gcc', '--version'], check=True)");
        let options = "--index-url http://packages.example.com/simple\n--trusted-host packages.example.com";
        cluster.write("requirements.txt", format!("{options}\nplain\nnative\n"));
        cluster.k3d("up --driver local").ok();
        debian::import(cluster, json!({}));

        follow(cluster, "docs/guides/coding-task.md");
        assert_eq!(cluster.shell_in("python", "plain; native; id -un"), "plain\nnative\nsandbox\n");
    });
}

#[test]
fn grading_gives_each_submission_its_verdict() {
    follow(&SharedCluster::with_controller(), "docs/guides/grading.md");
}

#[test]
fn a_program_for_e2b_runs_as_the_guide_shows() {
    follow(&SharedCluster::with_sandboxes(""), "docs/guides/frameworks.md");
}

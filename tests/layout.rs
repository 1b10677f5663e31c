//! The rules of docs/architecture.md, held against the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// Each may import only from those after it.
const LAYERS: &str =
    "cli serve doctor install pool sandbox cluster daemons image apply ownership api k8s sys finding id";

fn repository() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

/// The code of each file, without its comments and tests, by a module path such as `k8s::write`.
fn sources() -> BTreeMap<String, String> {
    let root = repository().join("src");
    let mut open = vec![root.clone()];
    let mut sources = BTreeMap::new();
    while let Some(path) = open.pop() {
        let module = path.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('/', "::");
        // These are tests, or only declare modules.
        let only_declares = ["lib", "main", "testing"].contains(&module.as_str()) || module.ends_with("::mod");
        if only_declares || module == "fixtures" || module.ends_with("tests") {
            continue;
        } else if path.is_dir() {
            open.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            sources.insert(module, code_of(&path));
        }
    }
    sources
}

fn code_of(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).map(|line| format!("{line}\n")).collect()
}

/// The paths in the path or the `use` tree that `text` starts with.
fn paths_at(text: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = Vec::<String>::new();
    let mut path = String::new();
    let mut is_alias = false;
    for letter in text.chars() {
        match letter {
            ' ' if path == "as" => {
                path.clear();
                is_alias = true;
            }
            _ if letter.is_alphanumeric() || "_:*".contains(letter) => path.push(letter),
            '{' if path.ends_with("::") => prefixes.push(std::mem::take(&mut path)),
            _ => {
                if !path.is_empty() && !is_alias {
                    paths.push(prefixes.concat() + &path);
                }
                path.clear();
                is_alias = false;
                if letter == '}' {
                    prefixes.pop();
                }
                if prefixes.is_empty() {
                    break;
                }
            }
        }
    }
    paths
}

/// Each path into the crate that a module's code names, from the root.
fn paths_in(module: &str, code: &str) -> Vec<String> {
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let mut paths = Vec::new();
    for (start, root) in [("crate::", String::new()), ("super::", format!("{parent}::"))] {
        for path in code.match_indices(start).flat_map(|(at, _)| paths_at(&code[at..])) {
            paths.push(path.replacen(start, &root, 1).trim_end_matches("::self").to_owned());
        }
    }
    // A folder that is imported whole stands for what is then named through it.
    for folder in paths.clone() {
        let name = folder.rsplit("::").next().unwrap();
        let parent = folder.strip_suffix(name).unwrap();
        if repository().join("src").join(folder.replace("::", "/")).is_dir() {
            paths.retain(|path| *path != folder);
            let start = format!("{name}::");
            let is_in_use_tree = |at: usize| code[at + start.len()..].starts_with('{') || code[..at].ends_with(':');
            let through = code.match_indices(&start).filter(|(at, _)| !is_in_use_tree(*at));
            paths.extend(through.flat_map(|(at, _)| paths_at(&code[at..])).map(|path| format!("{parent}{path}")));
        }
    }
    paths
}

/// For each file, the files that it imports. An item that a folder passes on counts as that folder.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let sources = sources();
    let file_of = |path: String| {
        let file = sources.keys().find(|file| path == **file || path.starts_with(&format!("{file}::")));
        file.cloned().unwrap_or_else(|| path.split("::").next().unwrap().into())
    };
    let of_module = |(module, code): (&String, &String)| {
        let paths = paths_in(module, code).into_iter().filter(|path| path != "VERSION");
        (module.clone(), paths.map(file_of).filter(|file| file != module).collect())
    };
    sources.iter().map(of_module).collect()
}

fn depth(module: &str) -> usize {
    let layer = module.split("::").next().unwrap();
    LAYERS.split_whitespace().position(|known| known == layer).unwrap_or_else(|| panic!("{layer} is no layer"))
}

#[test]
fn no_import_points_up() {
    let imports = imports();
    assert!(imports["apply::execute"].contains("apply::fence") && imports["apply::execute"].contains("k8s"));
    let mut upward = Vec::new();
    for (module, imported) in &imports {
        upward.extend(
            imported.iter().filter(|file| depth(file) < depth(module)).map(|file| format!("{module} > {file}")),
        );
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut rest = imports();
    // What imports nothing, or is imported by nothing, is in no circle.
    loop {
        let before = rest.clone();
        rest.retain(|module, imported| {
            imported.iter().any(|file| before.contains_key(file)) && before.values().any(|other| other.contains(module))
        });
        if rest.len() == before.len() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(rest.keys()), [""; 0]);
}

#[test]
fn only_apply_can_write() {
    let imports = imports();
    let writers = Vec::from_iter(imports.keys().filter(|module| imports[*module].contains("k8s::write")));
    assert_eq!(writers, ["apply::execute", "apply::send"]);

    // The two ways round it: a raw request, and kube's own client.
    let sources = sources();
    let naming = |words: &str| Vec::from_iter(sources.keys().filter(|module| sources[*module].contains(words)));
    assert_eq!(
        naming("Method::"),
        ["daemons::gateway::endpoint", "daemons::gateway::proxy::session"],
        "those only read their callers' methods"
    );
    assert_eq!(naming("DeleteParams"), ["daemons::controller::requests", "k8s::lease", "k8s::write"]);
}

#[test]
fn the_manual_has_each_layer_in_its_order() {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split(['/', '.', '`']).next());
    let layers = Vec::from_iter(LAYERS.split_whitespace());
    assert_eq!(Vec::from_iter(rows.take(layers.len())), layers);
}

//! The manual and the help, held against the real command line.

use clap::{CommandFactory, Parser, error::ErrorKind};

use crate::{cli::entry::Cli, fixtures::*};

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

fn pages() -> impl Iterator<Item = String> {
    let folders = ["docs", "docs/guides", "docs/concepts", "docs/reference"];
    let files = folders.into_iter().flat_map(|folder| repository().join(folder).read_dir().unwrap().flatten());
    let pages = files.map(|entry| entry.path()).filter(|path| path.is_file());
    pages.map(|path| std::fs::read_to_string(path).unwrap()).chain([page("README.md")])
}

/// Each call of k3d-gpu in a shell line, up to the next operator.
fn calls(line: &str) -> Vec<Vec<String>> {
    let line = line.replace("$box", "sb-4k2m9x1q");
    let Some(words) =
        shlex::split(line.replace("$(", " ").replace("<(", " ").replace(")\"", " \"").trim_end_matches(')'))
    else {
        return Vec::new();
    };
    let commands = words.split(|word| ["&&", "||", "|", ">", "<", ";"].contains(&&**word));
    commands.filter_map(|words| Some(words[words.iter().position(|word| word == "k3d-gpu")?..].to_vec())).collect()
}

#[track_caller]
fn assert_parses(call: &[String]) {
    if let Err(error) = Cli::try_parse_from(call) {
        assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{call:?}: {error}");
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut count = 0;
    for content in pages() {
        for block in content.split("```").skip(1).step_by(2) {
            let typed =
                |line: &&str| block.starts_with("sh\n") || (block.starts_with("console\n") && line.starts_with("$ "));
            for call in block.lines().filter(typed).flat_map(calls) {
                assert_parses(&call);
                count += 1;
            }
        }
    }
    assert!(count > 25, "{count}");
}

#[test]
fn every_command_has_an_example_that_parses() {
    let mut open = vec![Cli::command()];
    while let Some(command) = open.pop() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = Vec::from_iter(help.lines().filter(|line| line.starts_with("  ")).flat_map(calls));
        assert!(!examples.is_empty(), "{}", command.get_name());
        examples.iter().for_each(|call| assert_parses(call));
        open.extend(command.get_subcommands().cloned());
    }
}

#[test]
fn every_reason_code_is_explained() {
    let source = page("src/finding.rs");
    let variants = source.split_once("enum Reason {").unwrap().1.split_once('}').unwrap().0;
    let explained = page("docs/reference/json.md").replace('-', "");
    for variant in variants.split(',').map(str::trim).filter(|variant| !variant.is_empty()) {
        assert!(explained.contains(&format!("`{}`", variant.to_lowercase())), "{variant}");
    }
}

#[test]
fn every_variable_is_explained() {
    let manual = String::from_iter(pages());
    let source = page("src/sys/variables.rs");
    let names = Vec::from_iter(source.split("Variable(\"").skip(1).filter_map(|rest| rest.split('"').next()));
    assert!(names.len() > 20, "{names:?}");
    assert_eq!(Vec::from_iter(names.into_iter().filter(|name| !manual.contains(name))), [""; 0]);
}

/// What the program prints for a line that runs no command.
fn answer_to(line: &str) -> String {
    let error = Cli::try_parse_from(line.split(' ')).err().unwrap();
    let stream = if error.use_stderr() { "stderr" } else { "stdout" };
    format!("$ {line}\n--- {stream}\n{}\n", error.render())
}

#[test]
fn the_help_of_each_command() {
    let mut all = String::new();
    let mut global_options = Vec::new();
    let mut open = vec![("k3d-gpu".to_owned(), Cli::command())];
    while let Some((line, command)) = open.pop() {
        open.extend(command.get_subcommands().map(|it| (format!("{line} {}", it.get_name()), it.clone())));
        // Where it wraps depends on the terminal.
        let mut whole = Cli::command().term_width(110);
        let help = whole.try_get_matches_from_mut(format!("{line} --help").split(' ')).unwrap_err();
        assert!(!help.use_stderr());
        let mut help = help.render().to_string();
        let repeated =
            help[help.find("Options of every command:").unwrap()..help.rfind("\nExample").unwrap()].to_owned();
        if global_options.contains(&repeated) {
            help = help.replace(&repeated, "[options of every command]\n");
        }
        global_options.push(repeated);
        all += &format!("$ {line} --help\n{help}\n");
    }
    insta::assert_snapshot!(all);
}

#[test]
fn mistakes_in_a_command_line() {
    let lines = [
        "k3d-gpu sandbox up --adopt --reclaim",
        "k3d-gpu sandbox up --memory 512m",
        "k3d-gpu sandbox up --cores some",
        "k3d-gpu sandbox run",
        "k3d-gpu sandbox rm A_B",
        "k3d-gpu up --driver kind",
        "k3d-gpu down --timeout 0",
    ];
    insta::assert_snapshot!(lines.map(answer_to).concat());
}

//! Finding the efficiency cores in the files of many machines.

use std::{
    fs,
    path::{Path, PathBuf},
};

use k3d_gpu::host::cpus::{Efficiency, detect};

use super::fixtures::*;

struct Machines(tempfile::TempDir);

impl Machines {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }
}

fn efficiency_cpus(sysroot: &Path) -> String {
    match detect(sysroot) {
        Efficiency::Cpus(cpus) => cpus.to_string(),
        Efficiency::Uniform => "none".into(),
        Efficiency::Unknown => "unknown".into(),
    }
}

#[test]
fn each_machine_gives_its_expected_cores() {
    let home = Machines::new();
    for (index, (file, figures, expected)) in [
        ("cpufreq/cpuinfo_max_freq", ["5100000", "5000000", "3300000", "3300000"], Some("2-3")),
        ("cpufreq/cpuinfo_max_freq", ["4500000", "4300000", "4300000", "4500000"], None),
        ("acpi_cppc/highest_perf", ["166", "181", "201", "216"], None),
        ("cpu_capacity", ["300", "1024", "300", "1024"], Some("0,2")),
    ]
    .into_iter()
    .enumerate()
    {
        home.write(&format!("{index}/sys/devices/system/cpu/online"), "0-3\n");
        for (cpu, figure) in figures.iter().enumerate() {
            home.write(&format!("{index}/sys/devices/system/cpu/cpu{cpu}/{file}"), figure);
        }
        assert_eq!(efficiency_cpus(&home.path(&index.to_string())), expected.unwrap_or("none"), "{figures:?}");
    }
    let files = ["cpufreq/base_frequency", "cpufreq/cpuinfo_max_freq", "acpi_cppc/highest_perf"];
    // Each figure is given for CPU 0 and for CPU 1.
    for (machine, figures, expected) in [
        ("hybrid-that-peaks-alike", [[1_900_000, 1_400_000], [4_400_000, 4_100_000], [56, 41]], Some("1")),
        ("hybrid-with-one-base", [[1_200_000, 1_200_000], [4_800_000, 3_500_000], [61, 35]], Some("1")),
        ("xeon-with-two-bases", [[2_700_000, 2_100_000], [3_900_000, 3_900_000], [39, 39]], None),
        ("favoured-core", [[3_300_000, 3_300_000], [4_500_000, 4_300_000], [255, 43]], None),
    ] {
        home.write(&format!("{machine}/sys/devices/system/cpu/online"), "0-1\n");
        for (file, figures) in files.iter().zip(figures) {
            for (cpu, figure) in figures.iter().enumerate() {
                home.write(&format!("{machine}/sys/devices/system/cpu/cpu{cpu}/{file}"), figure.to_string());
            }
        }
        assert_eq!(efficiency_cpus(&home.path(machine)), expected.unwrap_or("none"), "{machine}");
    }
    let Some(machines) = outside_data("cpus") else { return };
    for row in fs::read_to_string(machines.join("expected.tsv")).unwrap().lines().skip(1) {
        let [machine, expected, _] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert_eq!(efficiency_cpus(&machines.join(machine)), expected, "{machine}");
    }
}

#[test]
fn missing_or_garbled_files_give_unknown() {
    let home = Machines::new();
    let unknown = || assert_eq!(efficiency_cpus(&home.path("root")), "unknown");
    unknown();
    for online in [&b"\xff\xfe"[..], b"3-0", b"0-99999999999", b"0-1"] {
        home.write("root/sys/devices/system/cpu/online", online);
        unknown();
    }
    for (file, content) in
        [("system/cpu/cpu0/cpu_capacity", "1024"), ("system/cpu/cpu1/cpu_capacity", "lots"), ("cpu_atom/cpus", "E")]
    {
        home.write(&format!("root/sys/devices/{file}"), content);
        unknown();
    }
}

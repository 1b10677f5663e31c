//! Lists of CPUs, and which are the efficiency cores: the smallest core design of a machine that has several.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    path::Path,
    str::FromStr,
};

use anyhow::{Result, anyhow};

use super::variables;

/// The most CPUs that Linux can be built for.
const LIMIT: u32 = 8192;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CpuSet(pub(crate) BTreeSet<u32>);

impl CpuSet {
    /// The CPUs that a `/proc/PID/status` allows.
    pub(crate) fn allowed(status: &str) -> Option<Self> {
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.parse().ok()
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse::<u32>().ok().filter(|cpu| *cpu < LIMIT);
        let mut cpus = BTreeSet::new();
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
                _ => return Err(format!("{:?} is not a CPU list; write one like 0-3,8", list.trim())),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(&self.0);
        let runs = cpus.chunk_by(|a, b| *a + 1 == **b).filter_map(|run| match run {
            [first, .., last] => Some(format!("{first}-{last}")),
            _ => run.first().map(ToString::to_string),
        });
        formatter.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Efficiency {
    Cpus(CpuSet),
    Uniform,
    Unknown,
}

/// Arm's in-order designs (Cortex-A5, A7, A32, A34, A35, A53, A55, A510, A520), for when no figure ranks them.
const LITTLE_ARM_PARTS: [u64; 9] = [0xc05, 0xc07, 0xd01, 0xd02, 0xd04, 0xd03, 0xd05, 0xd46, 0xd80];
const ARM_LIMITED: u64 = 0x41;

const MAX_FREQUENCY: &str = "cpufreq/cpuinfo_max_freq";
const HIGHEST_PERF: &str = "acpi_cppc/highest_perf";
const CAPACITY: &str = "cpu_capacity";
/// The step between neighbouring values that tells two designs apart. Favoured cores differ by about 5%, and a
/// uniform Ryzen's figures spread widely but in small steps.
const STEPS: [(&str, f64); 3] = [(MAX_FREQUENCY, 1.2), (HIGHEST_PERF, 1.25), (CAPACITY, 1.3)];

/// One figure for every online CPU.
type Figures = BTreeMap<u32, u64>;

/// A file that cannot be understood, or that only some CPUs have.
struct Unreadable;

struct Machine<'a> {
    root: &'a Path,
    online: CpuSet,
}

pub(crate) fn online(root: &Path) -> Option<CpuSet> {
    fs::read_to_string(root.join("sys/devices/system/cpu/online")).ok()?.parse().ok()
}

/// This machine's, unless `K3D_GPU_VENDORS` turns them off.
pub(crate) fn of_host() -> Efficiency {
    if variables::vendor_choice("hybrid") == Some(false) { Efficiency::Uniform } else { detect(&variables::sysroot()) }
}

fn detect(root: &Path) -> Efficiency {
    let Some(online) = online(root) else { return Efficiency::Unknown };
    let machine = Machine { root, online };
    match machine.efficient() {
        Ok(cpus) if cpus.is_empty() || cpus == machine.online.0 => Efficiency::Uniform,
        Ok(cpus) => Efficiency::Cpus(CpuSet(cpus)),
        Err(Unreadable) => Efficiency::Unknown,
    }
}

fn number(text: &str) -> Result<u64, Unreadable> {
    let text = text.trim();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).map_err(|_| Unreadable)
}

fn cpus_where(figures: &Figures, test: impl Fn(u64) -> bool) -> BTreeSet<u32> {
    figures.iter().filter(|(_, figure)| test(**figure)).map(|(cpu, _)| *cpu).collect()
}

/// The CPUs below the highest step of at least `ratio`.
fn below_step(figures: &Figures, ratio: f64) -> BTreeSet<u32> {
    let values = Vec::from_iter(BTreeSet::from_iter(figures.values().copied()));
    let step = values.windows(2).rfind(|pair| pair[1] as f64 >= pair[0] as f64 * ratio);
    cpus_where(figures, |figure| step.is_some_and(|pair| figure <= pair[0]))
}

impl Machine<'_> {
    fn read(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.root.join(path)).ok()?).into_owned())
    }

    fn complete(&self, figures: Figures) -> Result<Option<Figures>, Unreadable> {
        match figures.len() {
            0 => Ok(None),
            count if count == self.online.0.len() => Ok(Some(figures)),
            _ => Err(Unreadable),
        }
    }

    fn figures(&self, file: &str) -> Result<Option<Figures>, Unreadable> {
        let mut figures = Figures::new();
        for cpu in &self.online.0 {
            if let Some(text) = self.read(&format!("sys/devices/system/cpu/cpu{cpu}/{file}")) {
                figures.insert(*cpu, number(&text)?);
            }
        }
        // Firmware that does not know a figure reports zero.
        figures.retain(|_, figure| *figure > 0);
        self.complete(figures)
    }

    fn efficient(&self) -> Result<BTreeSet<u32>, Unreadable> {
        let lists = ["cpu_atom", "cpu_lowpower"].map(|kind| self.read(&format!("sys/devices/{kind}/cpus")));
        if lists.iter().any(Option::is_some) {
            let mut cpus = BTreeSet::new();
            for list in lists.iter().flatten().filter(|list| !list.trim().is_empty()) {
                cpus.extend(list.parse::<CpuSet>().map_err(|_| Unreadable)?.0);
            }
            return Ok(&cpus & &self.online.0);
        }
        if let Some(designs) = self.arm_designs()? {
            return self.smallest_design(&designs);
        }
        if let Some(base) = self.figures("cpufreq/base_frequency")? {
            return self.by_intel_figures(&base);
        }
        let mut any_evidence = self.read("proc/cpuinfo").is_some_and(|text| text.contains("processor"));
        for (file, ratio) in STEPS {
            let Some(figures) = self.figures(file)? else { continue };
            let slower = below_step(&figures, ratio);
            if !slower.is_empty() {
                return Ok(slower);
            }
            any_evidence = true;
        }
        if any_evidence { Ok(BTreeSet::new()) } else { Err(Unreadable) }
    }

    /// No one figure is enough. Xeons give cores of one design different base frequencies, and some hybrid parts
    /// peak almost alike. So two figures must single out the same CPUs, unless the base frequency is all there is.
    fn by_intel_figures(&self, base: &Figures) -> Result<BTreeSet<u32>, Unreadable> {
        let mut opinions = vec![below_step(base, 1.1)];
        for (file, ratio) in [(MAX_FREQUENCY, 1.1), (HIGHEST_PERF, 1.25)] {
            if let Some(figures) = self.figures(file)? {
                opinions.push(below_step(&figures, ratio));
            }
        }
        let needed = opinions.len().min(2);
        let is_shared = |slower: &&BTreeSet<u32>| opinions.iter().filter(|other| other == slower).count() >= needed;
        if let Some(slower) = opinions.iter().filter(|slower| !slower.is_empty()).find(is_shared) {
            return Ok(slower.clone());
        }
        // With three designs, the figures may show their steps at different places.
        let steps_shown = opinions.iter().filter(|slower| !slower.is_empty()).count();
        Ok(if steps_shown >= 2 { opinions.swap_remove(0) } else { BTreeSet::new() })
    }

    /// Each CPU's implementer and part, as `implementer << 12 | part`.
    fn arm_designs(&self) -> Result<Option<Figures>, Unreadable> {
        if let Some(registers) = self.figures("regs/identification/midr_el1")? {
            return Ok(Some(
                registers.into_iter().map(|(cpu, id)| (cpu, (id >> 24 & 0xff) << 12 | id >> 4 & 0xfff)).collect(),
            ));
        }
        let mut designs = Figures::new();
        let mut cpu = None;
        let mut implementer = 0;
        for (key, value) in
            self.read("proc/cpuinfo").unwrap_or_default().lines().filter_map(|line| line.split_once(':'))
        {
            match key.trim() {
                "processor" => cpu = value.trim().parse().ok().filter(|cpu| self.online.0.contains(cpu)),
                "CPU implementer" => implementer = number(value)? & 0xff,
                "CPU part" => designs.extend(cpu.zip(Some(implementer << 12 | number(value)? & 0xfff))),
                _ => {}
            }
        }
        self.complete(designs)
    }

    fn smallest_design(&self, designs: &Figures) -> Result<BTreeSet<u32>, Unreadable> {
        let all = BTreeSet::from_iter(designs.values().copied());
        let little = |design: u64| design >> 12 == ARM_LIMITED && LITTLE_ARM_PARTS.contains(&(design & 0xfff));
        let by_part = designs.iter().map(|(cpu, design)| (*cpu, u64::from(!little(*design)))).collect();
        for figures in [self.figures(CAPACITY)?, Some(by_part), self.figures(MAX_FREQUENCY)?].into_iter().flatten() {
            let best =
                |design: u64| cpus_where(designs, |it| it == design).iter().filter_map(|cpu| figures.get(cpu)).max();
            let lowest = all.iter().map(|design| best(*design)).min();
            if let [smallest] = Vec::from_iter(all.iter().filter(|design| Some(best(**design)) == lowest))[..] {
                return Ok(cpus_where(designs, |design| design == *smallest));
            }
        }
        Err(Unreadable)
    }
}

/// The CPUs that this process may run on.
pub(crate) fn allowed() -> Result<CpuSet> {
    CpuSet::allowed(&fs::read_to_string("/proc/self/status")?).ok_or_else(|| anyhow!("/proc/self/status names no CPUs"))
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::fixtures::*;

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
}

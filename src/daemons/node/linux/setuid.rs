//! Keeps a container from making a file setuid or setgid. In a volume, such a file would give its owner's rights to every
//! user of the machine. No mount option prevents that, and seccomp cannot tell a volume from any other place.

use nix::libc;
use serde_json::{Value, json};

use crate::k8s::items;

/// Each system call that sets a mode, with the position of that argument.
const SETTING_A_MODE: [(&str, u8); 9] = [
    ("chmod", 1),
    ("fchmod", 1),
    ("fchmodat", 2),
    ("fchmodat2", 2),
    ("creat", 1),
    ("mknod", 1),
    ("mknodat", 2),
    ("open", 2),
    ("openat", 3),
];
/// seccomp cannot see their modes. Programs do without them where the kernel is too old to have them.
const OPAQUE: [&str; 2] = ["openat2", "io_uring_setup"];
/// With the first, a write keeps a file's setuid bit. The second gives a file capabilities.
const CAPABILITIES: [&str; 2] = ["CAP_FSETID", "CAP_SETFCAP"];

pub(super) fn forbid(spec: &mut Value) {
    for set in spec["process"]["capabilities"].as_object_mut().into_iter().flat_map(|sets| sets.values_mut()) {
        *set = items(set).iter().filter(|name| CAPABILITIES.iter().all(|it| name != it)).cloned().collect();
    }
    // A profile of the user's may have none.
    let Some(rules) = spec.pointer_mut("/linux/seccomp/syscalls").and_then(Value::as_array_mut) else { return };
    let mut narrower = vec![json!({"names": OPAQUE, "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS})];
    for rule in rules.iter_mut().filter(|rule| rule["action"] == "SCMP_ACT_ALLOW") {
        let Some(names) = rule["names"].as_array_mut() else { continue };
        for (name, mode) in SETTING_A_MODE.into_iter().filter(|(name, _)| names.iter().any(|it| it == name)) {
            narrower.push(allowed_without(name, mode, 0o6000));
            // The mode may hold anything unless the flags before it make a file.
            if name.starts_with("open") {
                narrower.push(allowed_without(name, mode - 1, libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)));
            }
        }
        names.retain(|name| SETTING_A_MODE.iter().map(|(it, _)| it).chain(&OPAQUE).all(|it| name != it));
    }
    rules.retain(|rule| !items(&rule["names"]).is_empty());
    rules.extend(narrower);
}

fn allowed_without(call: &str, argument: u8, bits: i32) -> Value {
    let condition = json!({"index": argument, "value": bits, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"});
    json!({"names": [call], "action": "SCMP_ACT_ALLOW", "args": [condition]})
}

//! Small Python packages in a folder that pip reads as an index.

use super::*;

const MAKE_WHEEL: &str = r#"import sys, zipfile
folder, name, version, code, needs = sys.argv[1:]
about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" + (f"Requires-Dist: {needs}\n" if needs else "")
files = {f"{name}.py": code, f"{name}-{version}.data/data/share/{name}/data": ""}
for file, text in {
    "METADATA": about,
    "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    "RECORD": "",
}.items():
    files[f"{name}-{version}.dist-info/{file}"] = text
with zipfile.ZipFile(f"{folder}/{name}-{version}-py3-none-any.whl", "w") as wheel:
    for file, text in files.items():
        wheel.writestr(file, text)"#;

/// A module and a command of this name. The command prints it.
pub fn wheel(index: &Path, name: &str, needs: &str) {
    wheel_saying(&index.join(name), name, name, needs);
}

/// The same in `folder` itself, with a command that prints `word`.
pub fn wheel_saying(folder: &Path, name: &str, word: &str, needs: &str) {
    wheel_of_version(folder, name, "1.0", word, needs);
}

pub fn wheel_of_version(folder: &Path, name: &str, version: &str, word: &str, needs: &str) {
    std::fs::create_dir_all(folder).unwrap();
    let code = format!("def main(): print('{word}')");
    run(Command::new("/usr/bin/python3").args(["-c", MAKE_WHEEL]).arg(folder).args([name, version, &code, needs])).ok();
}

/// The same with no wheel. Its build runs the Python code `first`.
pub fn source_only(index: &Path, name: &str, first: &str) {
    let source = index.join(name).join(format!("{name}-1.0"));
    std::fs::create_dir_all(&source).unwrap();
    let backend = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    std::fs::write(source.join("pyproject.toml"), backend).unwrap();
    wheel_saying(&source, name, name, "");
    let build = format!(
        "{first}\nimport shutil\ndef build_wheel(folder, *_, **__):
            shutil.copy(wheel := '{name}-1.0-py3-none-any.whl', folder)
            return wheel"
    );
    std::fs::write(source.join("backend.py"), build).unwrap();
    let pack = format!("tar -czf {name}-1.0.tar.gz {name}-1.0 && rm -r {name}-1.0");
    run(Command::new("sh").args(["-c", &pack]).current_dir(index.join(name))).ok();
}

const SERVE_BY_PASSWORD: &str = r#"import base64, http.server as h
class Handler(h.SimpleHTTPRequestHandler):
    def send_head(self):
        self.directory = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode().partition(":")[2]
        return super().send_head() if self.directory else self.send_error(401)
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=600")
        super().end_headers()
h.test(Handler, h.ThreadingHTTPServer, port=0, bind="127.0.0.1")"#;

/// Serves a folder on loopback, and logs each request.
pub struct Index {
    pub url: String,
    log: std::path::PathBuf,
    _server: Background,
}

impl Index {
    pub fn serve(folder: &Path) -> Self {
        Self::start(folder, &["-m", "http.server", "0", "--bind", "127.0.0.1"])
    }

    /// Serves each caller the folder that has the name of its password.
    pub fn serve_by_password(folder: &Path) -> Self {
        Self::start(folder, &["-c", SERVE_BY_PASSWORD])
    }

    fn start(folder: &Path, arguments: &[&str]) -> Self {
        let log = folder.with_extension("log");
        let mut command = Command::new("/usr/bin/python3");
        command.arg("-u").args(arguments).current_dir(folder);
        let mut server =
            Background::with_own_streams(command.stdout(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap()));
        let port = server.first_line().split(' ').nth(5).unwrap().to_owned();
        Self { url: format!("http://127.0.0.1:{port}"), log, _server: server }
    }

    pub fn requests(&self) -> usize {
        std::fs::read_to_string(&self.log).unwrap().lines().count()
    }
}

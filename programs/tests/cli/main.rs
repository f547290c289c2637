//! The programs, run from a small install tree around the core that cargo built.

mod jobs;
mod perftest;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::{env, fs};

use rucx::stats::{Activity, Lane, Protocol, State, Stats, Transport, Wait};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Tree(TempDir);

impl Tree {
    fn new(name: &str) -> Self {
        let tree = Self(TempDir::with_prefix_in(name, env!("CARGO_TARGET_TMPDIR")).unwrap());
        let core = env::current_exe().unwrap().with_file_name("librucx.so");
        let audit = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/audit.c");
        tree.sh(
            r#"mkdir bin lib && ln "$1" bin/rucx && ln "$2" lib/librucx.so.0 &&
            cc -shared -fPIC -ffreestanding -fno-stack-protector -nostdlib -o lib/librucx-audit.so "$3" &&
            for name in libucp.so.0 libuct.so.0 libucs.so.0 libucm.so.0; do
                cc -shared -o lib/$name -Wl,-soname,$name,-rpath,'$ORIGIN',--no-as-needed lib/librucx.so.0
            done"#,
            &[Path::new(env!("CARGO_BIN_EXE_rucx")), &core, &audit],
        );
        tree
    }

    /// Adds `app`, which calls `function` in a UCX of its own named `soname`, and prints the text.
    fn with_app(self, soname: &str, function: &str) -> Self {
        self.sh(
            r#"mkdir own && echo "const char *$2(char s) { return \"their UCX\"; }" |
                cc -shared -fPIC -xc - -o own/$1 -Wl,-soname,$1 &&
            echo "int puts(const char *); const char *$2(char); int main(void) { puts($2(0)); }" |
                cc -xc - -xnone own/$1 -o app -Wl,--disable-new-dtags,-rpath,'$ORIGIN/own'"#,
            &[Path::new(soname), Path::new(function)],
        );
        self
    }

    fn sh(&self, script: &str, arguments: &[&Path]) -> String {
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-c", script, "sh"])
            .args(arguments)
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        stdout(&output)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn rucx(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("bin/rucx"));
        command
            .args(arguments)
            .current_dir(&self.0)
            .env("UCX_NET_DEVICES", "lo");
        command
    }

    fn output(&self, arguments: &[&str]) -> Output {
        self.rucx(arguments).output().unwrap()
    }
}

fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Starts a command, and waits until it prints "ready".
fn start(command: &mut Command) -> Child {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    child
}

fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
}

/// The arguments that make this test program run `stuck_worker`.
const WORKER: [&str; 4] = ["--exact", "stuck_worker", "--ignored", "--nocapture"];

#[test]
#[ignore = "the process that other tests look at"]
fn stuck_worker() {
    let stats = Stats::new("evil\x1b[2J");
    stats.sent(Transport::Tcp, Protocol::Tag, 3 << 20);
    stats.device_used(Transport::Tcp, "eth7");
    stats.endpoint_created();
    stats.set_uid(77);
    stats.endpoint_used(0, rucx::stats::worker_label(77));
    stats.endpoint_lanes(
        0,
        [Lane {
            transport: Transport::Tcp,
            connected: true,
        }],
    );
    let waits_for = Some(Wait::Queue);
    stats.endpoint_activity(
        0,
        Activity {
            state: State::Closing,
            queued_sends: 9,
            awaiting_reply: 0,
            waits_for,
        },
    );
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn run_replaces_a_ucx_of_any_name_from_any_directory() {
    for (directory, soname) in [
        ("plain", "libucs.so.0"),
        ("hashed", "libucs-14c218c5.so.0.0.0"),
        ("with space", "libucs.so.0"),
    ] {
        let tree = Tree::new(directory).with_app(soname, "ucs_status_string");
        assert_eq!(tree.sh("./app", &[]), "their UCX\n");
        let output = tree.output(&["run", "./app"]);
        assert_eq!(
            (stdout(&output), stderr(&output)),
            ("Success\n".into(), "".into())
        );
        let loaded = tree
            .rucx(&["run", "./app"])
            .env("LD_DEBUG", "libs")
            .output()
            .unwrap();
        assert!(!stderr(&loaded).contains(&format!("init: {}", tree.path("own").display())));
        assert_eq!(
            tree.sh(r#"eval "$(bin/rucx env)" && ./app"#, &[]),
            "Success\n"
        );
    }
}

#[test]
fn run_leaves_other_libraries_and_preloads_alone() {
    let tree = Tree::new("other").with_app("libucp-extras.so.0", "their_function");
    assert_eq!(stdout(&tree.output(&["run", "./app"])), "their UCX\n");
    let mut nested = tree.rucx(&["run", "bin/rucx", "run", "printenv", "LD_PRELOAD"]);
    let preload = stdout(&nested.env("LD_PRELOAD", "libm.so.6").output().unwrap());
    let files: Vec<_> = preload
        .trim()
        .split(':')
        .map(|path| path.rsplit('/').next().unwrap())
        .collect();
    assert_eq!(
        files,
        [
            "libm.so.6",
            "libucp.so.0",
            "libuct.so.0",
            "libucs.so.0",
            "libucm.so.0"
        ]
    );
}

#[test]
fn run_passes_statuses_and_signals() {
    let tree = Tree::new("status");
    for run in [&["run"][..], &["run", "--report"]] {
        let command = |words: &[&str]| tree.rucx(&[run, words].concat());
        let status = |words: &[&str]| command(words).output().unwrap().status;
        assert_eq!(status(&["sh", "-c", "exit 7", "--report"]).code(), Some(7));
        assert_eq!(
            status(&["sh", "-c", "kill -USR1 $$"]).signal(),
            Some(libc::SIGUSR1)
        );
        assert_eq!(status(&["./missing"]).code(), Some(127));
        assert_eq!(status(&["./lib"]).code(), Some(126));
        let script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.01; done";
        let mut child = start(command(&["sh", "-c", script]).stderr(Stdio::null()));
        signal(&child, "TERM");
        assert_eq!(child.wait().unwrap().code(), Some(9));
    }
    let output = tree.output(&["run", "--report-json", "no/such/file", "echo", "ran"]);
    assert_eq!(
        (output.status.code(), stdout(&output)),
        (Some(125), "".into())
    );
}

#[test]
fn the_report_sums_processes() {
    let tree = Tree::new("report");
    let mut command = tree.rucx(&[
        "run",
        "--report",
        "--report-json",
        "out.json",
        "sh",
        "-c",
        r#""$@"; "$@""#,
        "sh",
    ]);
    let output = command
        .arg(env::current_exe().unwrap())
        .args(WORKER)
        .output()
        .unwrap();
    assert!(
        stderr(&output).starts_with("rucx: sent 6.0 MiB in 2 messages\n"),
        "{output:?}"
    );
    let report: Value = serde_json::from_slice(&fs::read(tree.path("out.json")).unwrap()).unwrap();
    assert_eq!(
        [
            &report["version"],
            &report["processes"],
            &report["bytes_sent"]
        ],
        [1, 2, 6 << 20]
    );
    assert_eq!(
        report["sent"],
        json!([{"transport": "tcp", "protocol": "tag", "messages": 2, "bytes": 6 << 20}])
    );
}

#[test]
fn an_empty_report_gives_the_flags_of_the_mpi_in_use() {
    let tree = Tree::new("advice");
    tree.sh(
        "echo '#!/bin/sh' > mpiexec.hydra; chmod +x mpiexec.hydra; ln -s mpiexec.hydra mpirun",
        &[],
    );
    let advice = stderr(&tree.output(&["run", "--report", "./mpirun"]));
    assert!(
        advice.contains("nothing went through") && advice.contains("MPIR_CVAR_NOLOCAL=1"),
        "{advice}"
    );
    assert!(!advice.contains("--mca"), "{advice}");
}

#[test]
fn top_shows_what_a_stopped_process_waits_for() {
    let tree = Tree::new("top");
    let mut worker = Command::new(env::current_exe().unwrap());
    let mut child = start(worker.args(WORKER).env("PMI_RANK", "12"));
    signal(&child, "STOP");
    let top = [
        "top",
        "--once",
        "--interval",
        "10ms",
        "--pid",
        &child.id().to_string(),
    ];
    let (text, json) = (
        tree.output(&top),
        tree.rucx(&top).arg("--json").output().unwrap(),
    );
    child.kill().unwrap();
    child.wait().unwrap();

    let text = stdout(&text);
    assert!(
        text.contains("close: the send queue to drain") && !text.contains('\x1b'),
        "{text}"
    );
    let worker = &serde_json::from_slice::<Value>(&json.stdout).unwrap()["workers"][0];
    assert_eq!(worker["transports"]["tcp"]["bytes_sent"], 3 << 20);
    assert_eq!(worker["rank"], 12);
    assert!(text.contains("tcp/eth7"), "{text}");
    assert_eq!(worker["endpoints"][0]["queued_sends"], 9);
    assert_eq!(tree.output(&top).status.code(), Some(1));
}

#[test]
fn doctor_names_bad_settings_and_missing_symbols() {
    let tree = Tree::new("doctor").with_app("libucp.so.0", "ucp_from_the_future");
    let mut doctor = tree.rucx(&["doctor", "./app"]);
    let output = doctor
        .env("UCX_RNDV_THRESH", "banana")
        .env("UCX_TSL", "tcp")
        .output()
        .unwrap();
    let text = stdout(&output);
    for part in [
        "'banana' for UCX_RNDV_THRESH",
        "mean UCX_TLS?",
        "own/libucp.so.0",
        "lacks ucp_from_the_future",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn completions_cover_the_options() {
    let output = Command::new(env!("CARGO_BIN_EXE_rucx"))
        .args(["completions", "bash"])
        .output();
    assert!(stdout(&output.unwrap()).contains("--report-json"));
}

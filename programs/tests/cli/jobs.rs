//! What `rucx run` tells a job's launcher, and the reports of its ranks.

use super::*;

/// Starts a rank that has sent 3 MiB, and lives until its input is closed.
fn start_rank(tree: &Tree, rank: u32, report: &str) -> Child {
    let mut command = tree.rucx(&["run", "--report-json", report]);
    command.arg(env::current_exe().unwrap()).args(WORKER);
    start(command.env("OMPI_COMM_WORLD_RANK", rank.to_string()))
}

#[test]
fn ranks_keep_their_own_reports_and_one_command_sums_them() {
    let tree = Tree::new("ranks");
    let host = tree.sh("uname -n | cut -d. -f1", &[]).trim().to_owned();
    fs::write(tree.path("job.json"), "an earlier job's ".repeat(999)).unwrap();
    let names = ["job.json", "job.json", "job-%h-%p.json"];
    let ranks = [0, 1, 2].map(|rank| start_rank(&tree, rank, names[rank as usize]));
    let files = [
        "job.json".to_owned(),
        format!("job.{host}.{}.json", ranks[1].id()),
        format!("job-{host}-{}.json", ranks[2].id()),
    ];
    for rank in ranks {
        assert!(rank.wait_with_output().unwrap().status.success());
    }

    let sum = tree.output(&["report", "--json", &files[2], &files[1], &files[0]]);
    let sum: Value = serde_json::from_slice(&sum.stdout).unwrap();
    assert_eq!([&sum["processes"], &sum["bytes_sent"]], [3, 9 << 20]);
    assert_eq!(sum["sent"][0]["messages"], 3);
    for rank in 0..3 {
        let process = &sum["by_process"][rank];
        assert_eq!(
            [&process["rank"], &process["host"], &process["devices"]],
            [&json!(rank), &json!(host), &json!(["tcp/eth7"])]
        );
    }
}

#[test]
fn a_sum_takes_reports_that_list_no_process_and_names_a_bad_file() {
    let tree = Tree::new("sum");
    let mut report = json!({
        "version": 1, "library_version": "0.1.0", "processes": 1, "workers": 1, "endpoints": 2,
        "bytes_sent": 1024, "messages_sent": 4, "bytes_received": 0, "lanes_connected": 1, "errors": 0,
        "sent": [{"transport": "shm", "protocol": "tag", "messages": 4, "bytes": 1024}],
    });
    fs::write(tree.path("one"), report.to_string()).unwrap();
    let text = stdout(&tree.output(&["report", "one", "one"]));
    assert!(text.starts_with("rucx: sent 2.0 KiB in 8 mess"), "{text}");

    report["version"] = 2.into();
    fs::write(tree.path("newer"), report.to_string()).unwrap();
    fs::write(tree.path("blank"), "").unwrap();
    for (file, cause) in [("newer", "version 1"), ("blank", "empty")] {
        let output = tree.output(&["report", "one", file]);
        let error = stderr(&output);
        assert!(error.contains(file) && error.contains(cause), "{error}");
        assert_eq!(output.status.code(), Some(1));
    }
}

#[test]
fn open_mpi_starts_its_daemons_through_rucx_and_the_users_agent() {
    let tree = Tree::new("agent");
    let name = "PRTE_MCA_prte_launch_agent";
    let mut nested = tree.rucx(&["run", "bin/rucx", "run", "printenv", name]);
    let agent = stdout(&nested.env(name, "nice prted").output().unwrap());
    let rucx = tree.path("bin/rucx");
    assert_eq!(agent, format!("{} run nice prted\n", rucx.display()));
}

#[test]
fn srun_passes_on_the_loaders_variables_whatever_it_is_told() {
    let tree = Tree::new("srun");
    tree.sh(
        r#"printf '#!/bin/sh\necho "$SLURM_EXPORT_ENV" "$@"\n' > srun; chmod +x srun"#,
        &[],
    );
    for (options, expected) in [
        ("--export=NONE", "--export=LD_PRELOAD,LD_AUDIT"),
        ("--export A,B=1", "--export A,B=1,LD_PRELOAD,LD_AUDIT"),
        ("--export=ALL,B=1", "--export=ALL,B=1"),
        ("-n 2 sh --export=csv", "-n 2 sh --export=csv"),
    ] {
        let mut srun = tree.rucx(&["run", "./srun"]);
        srun.args(options.split(' '))
            .env("SLURM_EXPORT_ENV", "NONE");
        let seen = stdout(&srun.output().unwrap());
        assert_eq!(seen, format!("LD_PRELOAD,LD_AUDIT {expected}\n"));
    }
}

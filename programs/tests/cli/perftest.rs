//! `ucx_perftest` in one process. tests/consumers runs it between two hosts.

use super::*;

fn perftest(tree: &Tree, options: &str) -> Output {
    let program = Path::new(env!("CARGO_BIN_EXE_ucx_perftest"));
    tree.sh(r#"ln -f "$1" bin"#, &[program]);
    let mut command = tree.rucx(&["run", "--report-json", "out.json", "bin/ucx_perftest", "-l"]);
    command.args(options.split(' ')).output().unwrap()
}

#[test]
fn each_test_moves_what_its_row_says() {
    let tree = Tree::new("perftest");
    for (options, protocol, size) in [
        ("-t tag_sync_bw -s 1k:2,52 -D iov -C -U", "tag", 2100),
        ("-t ucp_am_lat -s 100", "am", 100),
        ("-t stream_bw -s 1k -O 4", "stream", 1024),
        ("-t ucp_put_lat -s 64k", "put", 65536),
        ("-t ucp_get -s 9 -M multi -e", "get", 9),
        ("-t ucp_cswap -s 4", "atomic", 4),
    ] {
        let output = perftest(&tree, &format!("{options} -n 300 -w 0 -f -v"));
        let text = stdout(&output);
        let row = text.lines().nth(1).unwrap_or_else(|| panic!("{output:?}"));
        let row: Vec<f64> = row.split(',').map(|it| it.parse().unwrap()).collect();
        let [iterations, _, _, _, _, bandwidth, _, rate] = row[..] else {
            panic!("{text}")
        };
        let expected = rate * f64::from(size) / 1048576.0;
        assert!(
            iterations == 300.0 && (bandwidth - expected).abs() < 0.05,
            "{text}"
        );

        let report: Value =
            serde_json::from_slice(&fs::read(tree.path("out.json")).unwrap()).unwrap();
        let mut sent = report["sent"].as_array().unwrap().iter();
        let sent = sent.find(|it| it["protocol"] == protocol).unwrap();
        assert_eq!(sent["bytes"], 300 * size, "{options}");
    }
}

#[test]
fn bad_options_are_named() {
    let tree = Tree::new("perftest-options");
    fs::write(tree.path("batch"), "# sizes\r\ngood -s 8\r\nbad -s 8x\r\n").unwrap();
    for (options, cause) in [
        ("-n 5", "name a test with -t"),
        ("-t put_lat", "ucp_put_lat"),
        ("-t ucp_add -s 3", "ucp_add needs -s 4 or -s 8"),
        ("-t tag_lat -n 0", "-n must be"),
        ("-t tag_lat -b batch", "batch, line 3"),
    ] {
        let output = perftest(&tree, options);
        assert!(
            !output.status.success() && stderr(&output).contains(cause),
            "{output:?}"
        );
    }
}

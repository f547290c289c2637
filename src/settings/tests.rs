use std::path::Path;
use std::time::Duration;

use super::*;
use crate::error::Error;

/// Resolves the given files, of which later ones win.
fn resolve(prefix: Option<&str>, files: &[&str]) -> (Config, Vec<String>) {
    let mut problems = Vec::new();
    let parse = |text: &&str| sources::parse_file(Path::new("ucx.conf"), text, &mut problems);
    let sources = files.iter().map(parse).collect();
    let config = Config::resolve(prefix, sources, &mut problems);
    (config, problems.iter().map(Problem::to_string).collect())
}

fn settings(file: &str) -> Settings {
    let (config, problems) = resolve(None, &[file]);
    assert_eq!(problems, [""; 0]);
    config.settings().clone()
}

#[test]
fn transport_lists() {
    for (value, expected) in [
        ("all", "self posix sysv cma tcp verbs"),
        ("SM, Self", "self posix sysv cma"),
        ("mm,cuda_copy", "posix sysv"),
        ("dc_x,\\tcp", "tcp verbs"),
        ("tcp,ud:aux", "tcp"),
        ("^ud,dc,cuda,rc_x", "self posix sysv cma tcp verbs"),
        ("^ib,shm", "self tcp"),
    ] {
        let t = settings(&format!("UCX_TLS={value}")).transports;
        let flags = [t.loopback, t.posix, t.sysv, t.cma, t.tcp, t.verbs];
        let names = "self posix sysv cma tcp verbs".split(' ').zip(flags);
        let enabled: Vec<_> = names.filter_map(|(name, on)| on.then_some(name)).collect();
        assert_eq!(enabled.join(" "), expected, "{value}");
    }
}

#[test]
fn device_lists() {
    let only = settings("UCX_NET_DEVICES=eth0, mlx5_[0-1]:1, rxe0").net_devices;
    assert_eq!(only.named(), ["eth0", "mlx5_0:1", "mlx5_1:1", "rxe0"]);
    let allowed = ["eth0", "eth01", "mlx5_1:1", "mlx5_1:2", "rxe0:2"].map(|d| only.allows(d));
    assert_eq!(allowed, [true, false, true, false, true]);
    let except = settings("UCX_NET_DEVICES=^lo").net_devices;
    assert!(except.allows("eth0") && !except.allows("lo") && except.named().is_empty());
}

#[test]
fn thresholds_by_distance() {
    let s = settings("UCX_RNDV_THRESH=intra: 8k, inf");
    assert_eq!(s.rndv_thresh_intra, Threshold::Bytes(8192));
    assert_eq!(s.rndv_thresh_inter, Threshold::Bytes(usize::MAX));
}

#[test]
fn later_sources_prefixes_and_specific_spellings_win() {
    let system = "UCX_TLS=broken\nUCX_RC_VERBS_TIMEOUT=5s";
    let user = "UCX_TLS=tcp\nUCX_RC_TIMEOUT=2s\nUCX_RC_SL=2\nUCX_IB_SL=1\n\
                MPI_UCX_MAX_RNDV_RAILS=4\nUCX_MAX_RNDV_LANES=3\nUCX_MPI_KEEPALIVE_INTERVAL=inf";
    let (config, problems) = resolve(Some("MPI"), &[system, user]);
    assert_eq!(problems, [""; 0]);
    let s = config.settings();
    assert!(s.transports.tcp && !s.transports.shm());
    assert_eq!((s.ib.timeout, s.ib.sl), (Duration::from_secs(2), Some(2)));
    assert_eq!((s.max_rndv_rails, s.keepalive_interval), (4, None));
    let s = settings(user);
    assert_eq!(
        (s.max_rndv_rails, s.keepalive_interval),
        (3, Some(Duration::from_secs(20)))
    );
}

#[test]
fn files_as_people_write_them() {
    let typed = "\u{feff}# site\r\n[Other]\r\nCPU model=Z80\r\nUCX_IB_SL=3\r\n[All]\r\n\
                 export\tUCX_TLS=\"tcp\" # no RDMA\r\n  ucx_tcp_sndbuf : 1 MB ; large\r\n";
    assert_eq!(
        settings(typed),
        settings("UCX_TLS=tcp\nUCX_TCP_SNDBUF=1048576")
    );
    let (_, problems) = resolve(None, &["\nUCX_TLS tcp"]);
    assert_eq!(
        problems,
        ["ucx.conf line 2: expected UCX_NAME=value, found 'UCX_TLS tcp'"]
    );
}

#[test]
fn bad_values_name_the_setting_and_change_nothing() {
    for line in "RNDV_THRESH=2x RNDV_THRESH=near:1k IB_SL=16 MAX_RNDV_LANES=many RCACHE_ENABLE=-1 \
                 KEEPALIVE_INTERVAL=0 TCP_PORT_RANGE=9-1 SEG_SIZE=big SEG_SIZE=1e99 LOG_LEVEL=loud"
        .split(' ')
    {
        let (name, value) = line.split_once('=').unwrap();
        let (mut config, problems) = resolve(None, &[&format!("UCX_{line}")]);
        let start =
            format!("invalid value '{value}' for UCX_{name} in ucx.conf line 1; it accepts");
        assert!(problems[0].starts_with(&start), "{problems:?}");
        assert_eq!(config.modify(name, value), Err(Error::InvalidParam));
        assert_eq!(config.settings(), &Settings::default());
    }
}

#[test]
fn the_words_that_every_setting_takes() {
    for (line, meaning) in [
        ("KEEPALIVE_INTERVAL=auto", "KEEPALIVE_INTERVAL=20s"),
        ("KEEPALIVE_INTERVAL=-1", "KEEPALIVE_INTERVAL=inf"),
        ("RC_TIMEOUT=auto", "RC_TIMEOUT=1s"),
        ("IB_GID_INDEX=-1", "IB_GID_INDEX=auto"),
        ("IB_SL=inf", "IB_SL=auto"),
        ("RNDV_THRESH=inter:-1", "RNDV_THRESH=inter:inf"),
        ("MAX_RNDV_RAILS=-1", "MAX_RNDV_RAILS=inf"),
        ("MAX_RNDV_RAILS=0", "MAX_RNDV_RAILS=1"),
        ("RCACHE_ENABLE=maybe", "RCACHE_ENABLE=y"),
        ("LOG_LEVEL=", "LOG_LEVEL=warn"),
        ("ZCOPY_THRESH=-1", "ZCOPY_THRESH=inf"),
        ("NET_DEVICES=", "NET_DEVICES=^all"),
        ("TLS=", "TLS=^all"),
    ] {
        let [given, meant] = [line, meaning].map(|it| settings(&format!("UCX_{it}")));
        assert_eq!(given, meant, "{line}");
    }
}

#[test]
fn values_that_ucx_reads_in_part_draw_a_warning() {
    for (name, value, reading) in [
        ("TLS", "efa,srd,tcp", "srd,tcp"),
        ("TLS", "^efa,tcp", "^tcp"),
        ("TLS", "tcp,^sm", "tcp"),
        ("RNDV_THRESH", "8,192", "192"),
        ("RNDV_THRESH", "intra:8kbytes,-2", "intra:8kb,inf"),
        ("MAX_RNDV_RAILS", "4.0", "4"),
        ("KEEPALIVE_INTERVAL", "-5s", "inf"),
        ("TCP_PORT_RANGE", "6000-6100,7000", "6000-6100"),
        ("TCP_AF_PRIO", "ipv4,inet6", "inet6"),
    ] {
        let (config, problems) = resolve(None, &[&format!("UCX_{name}={value}")]);
        assert_eq!(
            config.settings(),
            &settings(&format!("UCX_{name}={reading}"))
        );
        let start = format!("'{value}' for UCX_{name} in ucx.conf line 1 is taken as '{reading}'");
        assert!(problems[0].starts_with(&start), "{problems:?}");
        assert_eq!(Config::default().modify(name, value), Ok(()));
    }
}

#[test]
fn a_bad_value_stops_only_what_depends_on_it() {
    for (file, stops) in [
        ("UCX_RNDV_THRESH=big", true),
        ("UCX_TCP_SNDBUF=big", true),
        ("UCX_TCP_SNDBUF=big\nUCX_TLS=sm", false),
        ("UCX_IB_SL=16\nUCX_TLS=^ib", false),
        ("UCX_LOG_LEVEL=loud", false),
        ("CPU model=*\nUCX_RNDV_THRESH=big", false),
    ] {
        let mut problems = Vec::new();
        let source = sources::parse_file(Path::new("ucx.conf"), file, &mut problems);
        Config::resolve(None, vec![source], &mut problems);
        assert_eq!(problems.len(), 1, "{file}");
        assert_eq!(matches!(problems[0], Problem::Invalid(_)), stops, "{file}");
    }
}

#[test]
fn sections_for_this_machine_apply() {
    let machine = crate::sys::machine::Machine::this();
    let (vendor, model) = (machine.vendor.to_uppercase(), &machine.model[..2]);
    let file = format!(
        "[Ours]\nCPU vendor={vendor}\nCPU model={model}*\nUCX_IB_SL=3\n\
         [Theirs]\nProduct name=ZX81\nCPU vendor={vendor}\nUCX_IB_SL=4"
    );
    assert_eq!(settings(&file).ib.sl, Some(3));
}

#[test]
fn a_pattern_changes_all_that_fit_or_none() {
    let mut config = Config::default();
    assert_eq!(config.modify("TCP_*BUF", "1k"), Ok(()));
    assert_eq!(config.modify("TCP_*", "inet6"), Err(Error::InvalidParam));
    assert_eq!(config.modify("NO_*", "1"), Err(Error::InvalidParam));
    let tcp = &config.settings().tcp;
    assert_eq!(
        (tcp.sndbuf, tcp.rcvbuf, tcp.prefer_ipv6),
        (Some(1024), Some(1024), false)
    );
}

#[test]
fn misspellings_get_the_nearest_name() {
    for (wrong, right) in [
        ("UCX_RNDV_TRESH", "UCX_RNDV_THRESH"),
        ("UCX_TSL", "UCX_TLS"),
        ("UCX_SYVS_SEG_SIZE", "UCX_SYSV_SEG_SIZE"),
        ("UCX_NET_DEVICE", "UCX_NET_DEVICES"),
        ("TLS", "UCX_TLS"),
    ] {
        let (_, problems) = resolve(None, &[&format!("{wrong}=1")]);
        let expected =
            format!("{wrong} in ucx.conf line 1 is not a setting; did you mean {right}?");
        assert_eq!(problems, [expected]);
    }
    let fine =
        "UCC_CLS=basic\nUCX_MPI_TLS=x\nUCX_HOME=/opt\nUCX_MM_FIFO_SIZE=3\nUCX_CUDA_IPC_CACHE=n";
    assert_eq!(settings(fine), Settings::default());
}

#[test]
fn programs_modify_and_read_back() {
    let mut config = Config::default();
    for name in "MAX_RMA_RAILS RC_FENCE RC_GDA_NUM_CHANNELS RNDV_SCHEME \
                 MEMTYPE_REG_WHOLE_ALLOC_TYPES ZCOPY_THRESH IB_TX_INLINE_RESP IB_GID_INDEX"
        .split(' ')
    {
        assert_eq!(config.modify(name, "3"), Ok(()), "{name}");
    }
    assert_eq!(config.modify("IB_PCI_RELAXED_ORDERING", "try"), Ok(()));
    assert_eq!(
        config.modify("NO_SUCH_THING", "1"),
        Err(Error::InvalidParam)
    );
    assert_eq!(config.settings().ib.gid_index, Some(3));
    let style = PrintStyle {
        values: true,
        header: true,
        help: true,
        comment_defaults: false,
    };
    let text = config.print("title", style).to_string();
    assert!(text.contains("\nUCX_TLS=all\n") && text.contains("\nUCX_ZCOPY_THRESH=3\n"));
    assert_eq!(&settings(&text), config.settings());
}

/// `UPDATE_DOCS=1 cargo test` rewrites the table.
#[test]
fn the_manual_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/settings.md");
    let manual = std::fs::read_to_string(&path).unwrap();
    let start = manual.find("| Setting |").unwrap();
    let end = start + manual[start..].find("\n\n").unwrap() + 1;
    let current = [&manual[..start], &reference(), &manual[end..]].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(
        manual == current,
        "docs/settings.md is stale: run UPDATE_DOCS=1 cargo test"
    );
}

//! This machine's processor and product, by the names that `ucx.conf` sections use.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use procfs_core::{CpuInfo, FromRead};

const UNKNOWN: &str = "unknown";

#[derive(Debug, PartialEq, Eq)]
pub struct Machine {
    pub vendor: &'static str,
    pub model: &'static str,
    pub product: String,
}

impl Machine {
    pub fn this() -> Self {
        let file = File::open("/proc/cpuinfo").into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let first_processor: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let (vendor, model) = name_processor(&first_processor.join("\n"));
        let product = fs::read_to_string("/sys/devices/virtual/dmi/id/product_name");
        Self {
            vendor,
            model,
            product: product.as_deref().unwrap_or(UNKNOWN).trim().to_owned(),
        }
    }
}

/// The vendor and model of a processor that `/proc/cpuinfo` describes.
fn name_processor(info: &str) -> (&'static str, &'static str) {
    let info = CpuInfo::from_read(info.as_bytes()).ok();
    let field = |name| info.as_ref()?.get_field(0, name);
    if let Some((implementer, part)) = field("CPU implementer").zip(field("CPU part")) {
        return match (implementer, part) {
            ("0x46", "0x001") => ("Fujitsu ARM", "FUJITSU-A64FX"),
            ("0x46", "0x003") => ("Fujitsu ARM", "FUJITSU-MONAKA"),
            ("0x46", _) => ("Fujitsu ARM", "ARM 64-bit"),
            // UCX takes every core of Arm's own design to be Nvidia's, as Grace's is.
            ("0x41" | "0x4e", "0xd4f") => ("Nvidia", "Grace"),
            ("0x41" | "0x4e", "0x010") => ("Nvidia", "Vera"),
            ("0x41" | "0x4e", _) => ("Nvidia", "ARM 64-bit"),
            _ => ("Generic ARM", "ARM 64-bit"),
        };
    }
    let vendor = match field("vendor_id") {
        Some("GenuineIntel") => "Intel",
        Some("AuthenticAMD") => "AMD",
        Some("CentaurHauls" | "Shanghai") => "Zhaoxin",
        _ => UNKNOWN,
    };
    let number = |name| field(name).and_then(|it| it.parse().ok()).unwrap_or(0);
    let model = match (vendor, number("cpu family"), number("model")) {
        ("Intel", 6, 26 | 30 | 31 | 46) => "Nehalem",
        ("Intel", 6, 37 | 44 | 47) => "Westmere",
        ("Intel", 6, 42 | 45) => "SandyBridge",
        ("Intel", 6, 58 | 62) => "IvyBridge",
        ("Intel", 6, 60 | 63 | 69 | 70) => "Haswell",
        ("Intel", 6, 61 | 71 | 79 | 86) => "Broadwell",
        ("Intel", 6, 78 | 85 | 94) => "Skylake",
        ("Intel", 6, 106 | 108 | 126) => "Icelake",
        ("Intel", 6, 207) => "Emerald Rapids",
        ("AMD", 23, 1 | 41) => "Naples",
        ("AMD", 23, 49) => "Rome",
        ("AMD", 25, 0 | 1) => "Milan",
        ("AMD", 25, 17 | 144) => "Genoa",
        ("AMD", 26, _) => "Turin",
        ("Zhaoxin", 6, 15) => "Zhangjiang",
        ("Zhaoxin", 7, 27) => "Wudaokou",
        ("Zhaoxin", 7, 59) => "Lujiazui",
        _ => UNKNOWN,
    };
    (vendor, model)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_get_the_names_that_ucx_gives() {
        let milan = "processor : 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 1\nmodel name\t: EPYC";
        assert_eq!(name_processor(milan), ("AMD", "Milan"));
        let grace = "processor : 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f";
        assert_eq!(name_processor(grace), ("Nvidia", "Grace"));
        assert_eq!(name_processor(""), ("unknown", "unknown"));
    }
}

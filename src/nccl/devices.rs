//! The devices that NCCL sees: the RDMA ports, or if there is none, the TCP interfaces.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::filter::Filter;
use super::{Blame, Fault, Result};
use crate::settings::{Config, DeviceFilter, IbSettings, Settings, parse};
use crate::sys::fork::PerProcess;
use crate::sys::sync::Mutex;
use crate::transport::Devices;
use crate::transport::devices::NetDevice;
use crate::transport::verbs::PortMover;
use crate::worker::Context;

/// NCCL keeps the names, so the list is made once and never freed.
static DEVICES: OnceBox<Vec<Device>> = OnceBox::new();

pub struct Device {
    pub name: CString,
    /// `verbs` or `tcp`.
    pub transport: &'static str,
    pub pci_path: Option<CString>,
    /// An interface has none, and gives its place in the list.
    pub guid: u64,
    /// Mbit/s.
    pub speed: u32,
    pub port: u8,
    /// Whether it takes a GPU's memory by address, and by DMA-BUF.
    pub gpu_support: (bool, bool),
    /// The user's, narrowed to this device.
    settings: Settings,
    opened: PerProcess<Mutex<Option<Opened>>>,
}

#[derive(Clone)]
pub(super) struct Opened {
    pub context: Context,
    /// Copies GPU memory that cannot go straight to or from a peer.
    pub mover: Option<&'static PortMover>,
}

impl Device {
    /// Made on first use, since a rank uses few of its host's devices, and never freed.
    pub(super) fn open(&self) -> crate::error::Result<Opened> {
        let mut opened = self.opened.get().lock();
        if let Some(opened) = &*opened {
            return Ok(opened.clone());
        }
        let context = Context::new(self.settings.clone())?;
        let port = context.devices.rdma.ports().first().cloned();
        let port = port.filter(|_| self.gpu_support != (false, false));
        let mover = port.map(|it| &*Box::leak(Box::new(PortMover(it))));
        Ok(opened.insert(Opened { context, mover }).clone())
    }
}

/// The devices, of which there is at least one.
pub fn discover() -> Result<&'static [Device]> {
    if let Some(devices) = DEVICES.get() {
        return Ok(devices);
    }
    let devices = list()?;
    Ok(DEVICES.get_or_init(|| Box::new(devices)))
}

/// The device with NCCL's number for it.
pub fn device(index: i32) -> Result<&'static Device> {
    let devices = discover()?;
    let found = usize::try_from(index).ok().and_then(|it| devices.get(it));
    found.ok_or_else(|| {
        let last = devices.len() - 1;
        let message = format!("there is no device {index}: they are numbered 0 to {last}");
        Fault::new(Blame::Argument, message)
    })
}

fn variable(name: &str) -> String {
    let value = std::env::var_os(name).unwrap_or_default();
    value.to_string_lossy().into()
}

fn filter(name: &str) -> Result<Filter> {
    let text = variable(name);
    Filter::parse(&text).ok_or_else(|| {
        let message = format!("{name} is {text:?}, which is not like [^][=]NAME[:PORT],...");
        Fault::new(Blame::Usage, message)
    })
}

/// One of NCCL's numbers. A negative one leaves the choice to the library.
fn number(name: &str, most: u16) -> Result<Option<u16>> {
    let text = variable(name);
    let text = text.trim();
    if text.is_empty() || text.parse().is_ok_and(|it: i64| it < 0) {
        return Ok(None);
    }
    let value = parse::integer(text).filter(|&it| it <= most);
    value.map(Some).ok_or_else(|| {
        Fault::new(
            Blame::Usage,
            format!("{name} is {text:?}, which is not a number from 0 to {most}"),
        )
    })
}

/// What a site has set for NCCL's own InfiniBand transport comes before UCX's settings.
fn apply_ib_variables(ib: &mut IbSettings) -> Result<()> {
    let byte = |name, most: u8| Ok(number(name, most.into())?.map(|it| it as u8));
    ib.traffic_class = byte("NCCL_IB_TC", u8::MAX)?.or(ib.traffic_class);
    ib.sl = byte("NCCL_IB_SL", 15)?.or(ib.sl);
    ib.gid_index = byte("NCCL_IB_GID_INDEX", u8::MAX)?.or(ib.gid_index);
    ib.retry_count = byte("NCCL_IB_RETRY_CNT", u8::MAX)?.map_or(ib.retry_count, |it| it.min(7));
    ib.timeout = match byte("NCCL_IB_TIMEOUT", u8::MAX)? {
        None => ib.timeout,
        Some(0 | 32..) => Duration::MAX,
        Some(power) => Duration::from_nanos(4096 << power),
    };
    if let Some(index) = number("NCCL_IB_PKEY", u16::MAX)? {
        (ib.pkey, ib.pkey_index) = (None, Some(index));
    }
    let is_relaxed = byte("NCCL_IB_PCI_RELAXED_ORDERING", 2)?.map(|it| it > 0);
    ib.relaxed_ordering = is_relaxed.or(ib.relaxed_ordering).or(Some(true));
    Ok(())
}

fn list() -> Result<Vec<Device>> {
    let config = Config::read(Some("NCCL"), None).map_err(|_| {
        let message = "a UCX_ setting has a bad value; `rucx env` shows which";
        Fault::new(Blame::Usage, message)
    })?;
    let (hcas, interfaces) = (filter("NCCL_IB_HCA")?, filter("NCCL_SOCKET_IFNAME")?);
    let mut settings = config.settings().clone();
    settings.transports.verbs &= parse::boolean(variable("NCCL_IB_DISABLE").trim()) != Some(true);
    // A call into CUDA from NCCL's proxy thread can wait for a kernel that waits for that thread.
    settings.transports.cuda_copy = false;
    apply_ib_variables(&mut settings.ib)?;
    let nothing = || {
        let message = "no RDMA port or TCP interface is left by NCCL_IB_HCA, NCCL_IB_DISABLE, \
                       NCCL_SOCKET_IFNAME, UCX_NET_DEVICES and UCX_TLS";
        Fault::new(Blame::System, message)
    };
    let found = Devices::discover(settings).map_err(|_| nothing())?;
    let mut devices = rdma_ports(&found, &hcas);
    if devices.is_empty() {
        devices = tcp_interfaces(&found, &interfaces);
    }
    if devices.is_empty() {
        return Err(nothing());
    }
    Ok(devices)
}

fn rdma_ports(found: &Devices, filter: &Filter) -> Vec<Device> {
    let mut ports: Vec<_> = found.rdma.ports().iter().collect();
    ports.retain(|port| {
        let adapter = port.name.split(':').next().unwrap_or_default();
        filter.allows(adapter, Some(port.number))
    });
    // The core's order depends on where a thread runs, but a host's ranks must agree on numbers.
    ports.sort_by_key(|port| &port.name);
    ports
        .into_iter()
        .map(|port| Device {
            transport: "verbs",
            guid: port.guid(),
            port: port.number,
            gpu_support: port.gpu_support(),
            ..named(found, &port.name, port.pci_path(), port.speed)
        })
        .collect()
}

fn tcp_interfaces(found: &Devices, filter: &Filter) -> Vec<Device> {
    let mut chosen: Vec<_> = found.interfaces.iter().collect();
    chosen.retain(|it| filter.allows(&it.name, None));
    let leads_out = |it: &&NetDevice| {
        !(it.interface.loopback || it.name.starts_with("docker") || it.name.starts_with("virbr"))
    };
    let is_unasked = filter.is_empty() && found.settings.net_devices.named().is_empty();
    if is_unasked && chosen.iter().any(leads_out) {
        chosen.retain(leads_out);
    }
    (0..)
        .zip(chosen)
        .map(|(guid, it)| Device {
            guid,
            ..named(found, &it.name, it.interface.device_path(), it.speed)
        })
        .collect()
}

fn named(found: &Devices, name: &str, pci_path: Option<PathBuf>, speed: u32) -> Device {
    let c_string = |bytes| CString::new(bytes).expect("the kernel's names have no NUL");
    Device {
        name: c_string(name.into()),
        transport: "tcp",
        pci_path: pci_path.map(|path| c_string(path.into_os_string().into_vec())),
        guid: 0,
        speed,
        port: 0,
        gpu_support: (false, false),
        settings: Settings {
            net_devices: DeviceFilter::only(name),
            ..found.settings.clone()
        },
        opened: PerProcess::new(),
    }
}

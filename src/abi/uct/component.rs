//! Components, their memory domains, and the resources that interfaces are opened on.

use std::ffi::{c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::types::*;
use super::{c_list, c_name, config, deliver, field};
use crate::abi::stream::text;
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::{
    UCS_SYS_DEVICE_ID_UNKNOWN, ucs_cpu_set_t, ucs_memory_type_t, ucs_sock_addr_t,
};
use crate::error::{Error, Result};
use crate::settings::{Config, Settings};
use crate::transport::Devices;
use crate::uct::{Tl, key};

/// A component's handle points into this.
static COMPONENTS: [Tl; 6] = [
    Tl::Loopback,
    Tl::Tcp,
    Tl::Sysv,
    Tl::Posix,
    Tl::Verbs,
    Tl::Cma,
];

/// What each `uct_device_type_t` is called.
#[unsafe(no_mangle)]
pub static mut uct_device_type_names: [*const c_char; 4] = [
    c"network".as_ptr(),
    c"intra-node".as_ptr(),
    c"accelerator".as_ptr(),
    c"loopback".as_ptr(),
];

/// # Safety
///
/// The handle is from `uct_query_components`.
pub(super) unsafe fn component_of(component: uct_component_h) -> Tl {
    // SAFETY: the handle is from `uct_query_components`.
    unsafe { component.cast::<Tl>().read() }
}

/// What a `uct_md_h` points to.
pub(super) struct Md {
    pub tl: Tl,
    pub settings: Settings,
    /// The RDMA port of a verbs domain, which its keys and its interfaces must share.
    pub devices: Option<Arc<Devices>>,
    device_names: Vec<Arc<str>>,
}

impl Md {
    /// # Safety
    ///
    /// The handle is a domain that stays open while the reference is used.
    pub unsafe fn of<'a>(md: uct_md_h) -> &'a Self {
        // SAFETY: the handle is from `uct_md_open`, and not closed.
        unsafe { &*md.cast() }
    }

    fn open(tl: Tl, name: &str, settings: Settings) -> Result<Self> {
        let mut found = domains(tl, &settings)?.into_iter();
        let Some((_, device_names)) = found.find(|(known, _)| known == name) else {
            log::error!(
                "component {} has no memory domain {name:?}",
                tl.component_name()
            );
            return Err(Error::NoDevice);
        };
        let devices = (tl == Tl::Verbs).then(|| tl.devices(&settings, Some(&device_names[0])));
        Ok(Self {
            tl,
            devices: devices.transpose()?,
            settings,
            device_names,
        })
    }

    /// The names that its transport goes by.
    fn transport_names(&self) -> impl Iterator<Item = &'static str> {
        let mut ports = self.devices.iter().flat_map(|it| it.rdma.ports());
        let alias = ports.any(|it| it.is_mlx5()).then_some("rc_mlx5");
        [self.tl.name()].into_iter().chain(alias)
    }

    pub fn check_transport(&self, name: &str) -> Result {
        if !self.transport_names().any(|it| it == name) {
            log::error!(
                "this memory domain has transport {}, not {name:?}",
                self.tl.name()
            );
            return Err(Error::NoDevice);
        }
        Ok(())
    }

    pub fn check_device(&self, name: &str) -> Result {
        if !self.device_names.iter().any(|known| **known == *name) {
            let (tl, known) = (self.tl.name(), self.device_names.join(", "));
            log::error!("{tl} has no device {name:?} in this memory domain, only: {known}");
            return Err(Error::NoDevice);
        }
        Ok(())
    }

    pub fn flags(&self) -> u64 {
        UCT_MD_FLAG_ADVISE
            | match self.tl {
                Tl::Loopback => UCT_MD_FLAG_REG | UCT_MD_FLAG_RKEY_PTR,
                Tl::Tcp | Tl::Verbs => UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY,
                Tl::Sysv | Tl::Posix => {
                    UCT_MD_FLAG_ALLOC
                        | UCT_MD_FLAG_FIXED
                        | UCT_MD_FLAG_NEED_RKEY
                        | UCT_MD_FLAG_RKEY_PTR
                }
                Tl::Cma => UCT_MD_FLAG_REG,
            }
    }
}

/// Each domain's name and devices. An RDMA port is a domain, named for its device if it is the
/// device's first.
fn domains(tl: Tl, settings: &Settings) -> Result<Vec<(String, Vec<Arc<str>>)>> {
    let devices = tl.device_names(settings)?;
    if tl != Tl::Verbs {
        return Ok(vec![(tl.name().to_owned(), devices)]);
    }
    let domain = |port: Arc<str>| {
        (
            port.strip_suffix(":1").unwrap_or(&port).to_owned(),
            vec![port],
        )
    };
    Ok(devices.into_iter().map(domain).collect())
}

/// Lists the components. Free the list with `uct_release_component_list`; the handles stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_query_components(
    components_p: *mut *mut uct_component_h,
    num_components_p: *mut c_uint,
) -> ucs_status_t {
    crate::abi::ucs::log::init();
    let handles = COMPONENTS
        .each_ref()
        .map(|tl| std::ptr::from_ref(tl).cast_mut().cast());
    // SAFETY: both places are writable.
    unsafe {
        num_components_p.write(handles.len() as c_uint);
        deliver(c_list(&handles), components_p)
    }
}

/// Frees the list from `uct_query_components`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_release_component_list(components: *mut uct_component_h) {
    // SAFETY: the list is from `c_list`.
    unsafe { libc::free(components.cast()) }
}

/// Fills in the fields that `field_mask` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_component_query(
    component: uct_component_h,
    component_attr: *mut uct_component_attr_t,
) -> ucs_status_t {
    use uct_component_attr_field::*;
    // A later query must not outgrow the array that the caller sized from an earlier one.
    static NAMES: [once_cell::race::OnceBox<Vec<String>>; 6] =
        [const { once_cell::race::OnceBox::new() }; 6];
    let attr = component_attr;
    // SAFETY: the handle is a component, and the fields that the mask names are writable.
    unsafe {
        let tl = component_of(component);
        let names = || {
            NAMES[tl as usize].get_or_init(|| {
                let found = domains(tl, Config::check(None, None).0.settings());
                Box::new(found.into_iter().flatten().map(|(name, _)| name).collect())
            })
        };
        let mask = (*attr).field_mask;
        let wants = |bit: uct_component_attr_field| mask & bit as u64 != 0;
        if wants(UCT_COMPONENT_ATTR_FIELD_NAME) {
            (*attr).name = c_name(tl.component_name());
        }
        if wants(UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT) {
            (*attr).md_resource_count = names().len() as c_uint;
        }
        if let Some(list) = field!(attr, UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES, md_resources) {
            for (index, name) in names().iter().enumerate() {
                (*list.add(index)).md_name = c_name(name);
            }
        }
        if wants(UCT_COMPONENT_ATTR_FIELD_FLAGS) {
            (*attr).flags = match tl {
                Tl::Tcp => UCT_COMPONENT_FLAG_CM,
                Tl::Loopback | Tl::Sysv | Tl::Posix => UCT_COMPONENT_FLAG_RKEY_PTR,
                Tl::Verbs | Tl::Cma => 0,
            };
        }
    }
    ucs_status_t::UCS_OK
}

/// Opens one of the memory domains that `uct_component_query` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_open(
    component: uct_component_h,
    md_name: *const c_char,
    config: *const uct_md_config_t,
    md_p: *mut uct_md_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe {
        let name = text(md_name).unwrap_or_default();
        let md =
            config::settings_of(config).and_then(|it| Md::open(component_of(component), &name, it));
        deliver(md.map(|md| Box::into_raw(Box::new(md)).cast()), md_p)
    }
}

/// Closes a memory domain, after its interfaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_close(md: uct_md_h) {
    // SAFETY: `uct_md_open` boxed it, and the caller gives it up.
    drop(unsafe { Box::from_raw(md.cast::<Md>()) });
}

/// Reports what a memory domain can do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query(md: uct_md_h, md_attr: *mut uct_md_attr_t) -> ucs_status_t {
    const HOST: u64 = 1 << ucs_memory_type_t::UCS_MEMORY_TYPE_HOST as u64;
    // SAFETY: the handle is a domain.
    let md = unsafe { Md::of(md) };
    let with = |flag, value: u64| if md.flags() & flag != 0 { value } else { 0 };
    let attr = uct_md_attr {
        cap: uct_md_caps_t {
            max_alloc: with(UCT_MD_FLAG_ALLOC, i64::MAX as u64),
            max_reg: with(UCT_MD_FLAG_REG, u64::MAX) as usize,
            flags: md.flags(),
            reg_mem_types: with(UCT_MD_FLAG_REG, HOST),
            detect_mem_types: 0,
            alloc_mem_types: with(UCT_MD_FLAG_ALLOC, HOST),
            access_mem_types: HOST,
        },
        reg_cost: match md.tl {
            Tl::Verbs => ucs_linear_func_t { c: 16e-6, m: 6e-11 },
            _ => ucs_linear_func_t::default(),
        },
        component_name: c_name(md.tl.component_name()),
        rkey_packed_size: key::packed_len(md.tl),
        local_cpus: ucs_cpu_set_t { ucs_bits: [!0; 16] },
    };
    // SAFETY: the place is writable.
    unsafe { deliver(Ok(attr), md_attr) }
}

/// Lists what interfaces can be opened on. Free the list with `uct_release_tl_resource_list`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query_tl_resources(
    md: uct_md_h,
    resources_p: *mut *mut uct_tl_resource_desc_t,
    num_resources_p: *mut c_uint,
) -> ucs_status_t {
    // SAFETY: the handle is a domain.
    let md = unsafe { Md::of(md) };
    let resource = |(name, device): (&str, &Arc<str>)| uct_tl_resource_desc {
        tl_name: c_name(name),
        dev_name: c_name(device),
        dev_type: match md.tl {
            Tl::Loopback => uct_device_type_t::UCT_DEVICE_TYPE_SELF,
            Tl::Tcp | Tl::Verbs => uct_device_type_t::UCT_DEVICE_TYPE_NET,
            Tl::Sysv | Tl::Posix | Tl::Cma => uct_device_type_t::UCT_DEVICE_TYPE_SHM,
        },
        sys_device: UCS_SYS_DEVICE_ID_UNKNOWN,
    };
    let on_each_device = |name| md.device_names.iter().map(move |device| (name, device));
    let resources: Vec<_> = md
        .transport_names()
        .flat_map(on_each_device)
        .map(resource)
        .collect();
    // SAFETY: both places are writable.
    unsafe {
        num_resources_p.write(resources.len() as c_uint);
        deliver(c_list(&resources), resources_p)
    }
}

/// Frees the list from `uct_md_query_tl_resources`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_release_tl_resource_list(resources: *mut uct_tl_resource_desc_t) {
    // SAFETY: the list is from `c_list`.
    unsafe { libc::free(resources.cast()) }
}

/// Returns 0: no domain has `UCT_MD_FLAG_SOCKADDR`. Use a connection manager.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_is_sockaddr_accessible(
    _md: uct_md_h,
    _sockaddr: *const ucs_sock_addr_t,
    _mode: MaybeUninit<uct_sockaddr_accessibility_t>,
) -> c_int {
    0
}

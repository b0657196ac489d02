//! The first steps in a VM, where the agent starts as the initrd's `/init`.
//!
//! They turn a bare kernel into what gVisor provides from the start: a root made of the read-only
//! image's layers under a private write layer, the usual kernel file systems, and a configured network.
//! Any failure ends the init, so the kernel panics and the node quotes the console.

use std::ffi::{CStr, CString, c_char, c_short};
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::mount::MountFlags;
use sandlot_protocol::link::{GATEWAY_ADDRESS, GUEST_ADDRESS, MTU, PREFIX_LENGTH};

/// The initrd's kernel modules, named so that they sort in the order to load them.
const MODULES: &str = "/modules";

/// Opened before the switch of roots, after which it has no path.
static UPPER: OnceLock<File> = OnceLock::new();

/// Where the root's overlay keeps what has changed. `None` outside a VM.
pub fn upper_directory() -> Option<PathBuf> {
    UPPER.get().map(|upper| format!("/proc/self/fd/{}", upper.as_raw_fd()).into())
}

pub fn enter_root() -> io::Result<()> {
    load_modules()?;
    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::NOSUID, c"")?;
    mount("sysfs", "/sys", "sysfs", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, c"")?;
    assemble_root()?;
    switch_root().map_err(during("switching to the root"))?;
    mount_kernel_file_systems()?;
    configure_network().map_err(during("configuring the network"))
}

fn during(doing: impl AsRef<str>) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", doing.as_ref()))
}

fn mount(source: impl AsRef<Path>, target: &str, kind: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(target)
        .and_then(|()| Ok(rustix::mount::mount(source.as_ref(), target, kind, flags, options)?))
        .map_err(during(format!("mounting {target}")))
}

fn load_modules() -> io::Result<()> {
    let mut modules = fs::read_dir(MODULES)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        let loaded = rustix::system::finit_module(File::open(&module)?, c"", 0);
        loaded.map_err(io::Error::from).map_err(during(format!("loading {}", module.display())))?;
    }
    // The initrd is memory that nothing else would ever free.
    fs::remove_dir_all(MODULES)
}

/// The layers, lowest first, and the writable disk. That is their order in the VM, but some VMMs number from the end.
fn find_disks() -> io::Result<(Vec<PathBuf>, PathBuf)> {
    let names = ('a'..='z').map(|letter| format!("vd{letter}"));
    let read = |name: String| Some((fs::read_to_string(format!("/sys/block/{name}/ro")).ok()?.trim() == "1", name));
    let mut disks: Vec<_> = names.map_while(read).collect();
    if disks.first().is_some_and(|(read_only, _)| !read_only) {
        disks.reverse();
    }
    let path = |name: &String| Path::new("/dev").join(name);
    match &disks[..] {
        [layers @ .., (false, disk)] if !layers.is_empty() => {
            Ok((layers.iter().map(|(_, name)| path(name)).collect(), path(disk)))
        }
        _ => Err(io::Error::other("finding the disks: the last must be writable, and those before it read-only")),
    }
}

fn assemble_root() -> io::Result<()> {
    let ((layers, disk), mut lower) = (find_disks()?, Vec::new());
    for (index, layer) in layers.iter().enumerate().rev() {
        let target = format!("/layers/{index}");
        mount(layer, &target, "erofs", MountFlags::RDONLY, c"")?;
        lower.push(target);
    }
    // The disk is a sparse file: zeroing its inode tables would fill it, and discards keep it small.
    mount(disk, "/disk", "ext4", MountFlags::NOATIME, c"noinit_itable,discard")?;
    fs::create_dir_all("/disk/upper")?;
    fs::create_dir_all("/disk/work")?;
    let _ = UPPER.set(File::open("/disk/upper")?);
    // Without `redirect_dir`, renaming a directory that comes from the image fails.
    let options = format!("lowerdir={},upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on", lower.join(":"));
    mount("overlay", "/root", "overlay", MountFlags::empty(), &CString::new(options)?)
}

fn switch_root() -> io::Result<()> {
    rustix::mount::mount_move("/dev", "/root/dev")?;
    rustix::mount::mount_move("/sys", "/root/sys")?;
    std::env::set_current_dir("/root")?;
    rustix::mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    std::env::set_current_dir("/")
}

fn mount_kernel_file_systems() -> io::Result<()> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    mount("proc", "/proc", "proc", inert | MountFlags::NOEXEC, c"")?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID | MountFlags::NOEXEC, c"gid=5,mode=620,ptmxmode=666")?;
    mount("shm", "/dev/shm", "tmpfs", inert, c"mode=1777")
}

fn configure_network() -> io::Result<()> {
    // The gateway speaks IPv4 only; loopback keeps its `::1`.
    fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1")?;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let up = InterfaceValue { ifru_flags: libc::IFF_UP as c_short };
    let mask = Ipv4Addr::from_bits(u32::MAX << (32 - PREFIX_LENGTH));
    set_interface(&socket, "lo", libc::SIOCSIFFLAGS, up)?;
    set_interface(&socket, "eth0", libc::SIOCSIFMTU, InterfaceValue { ifru_mtu: MTU.cast_signed() })?;
    set_interface(&socket, "eth0", libc::SIOCSIFADDR, InterfaceValue { ifru_addr: socket_address(GUEST_ADDRESS) })?;
    set_interface(&socket, "eth0", libc::SIOCSIFNETMASK, InterfaceValue { ifru_netmask: socket_address(mask) })?;
    set_interface(&socket, "eth0", libc::SIOCSIFFLAGS, up)?;
    add_default_route(&socket)
}

type InterfaceValue = libc::__c_anonymous_ifr_ifru;

fn set_interface(socket: &UdpSocket, name: &str, setting: libc::c_ulong, value: InterfaceValue) -> io::Result<()> {
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: value };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as c_char);
    // SAFETY: each `SIOCSIF` request reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), setting as _, &raw const request) })
}

fn add_default_route(socket: &UdpSocket) -> io::Result<()> {
    // SAFETY: `rtentry` is integers and one pointer, which may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_gateway = socket_address(GATEWAY_ADDRESS);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: `SIOCADDRT` reads one `rtentry`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT as _, &raw const route) })
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A `sockaddr_in` with no port, in the generic form that the requests hold.
fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|octet| octet as c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

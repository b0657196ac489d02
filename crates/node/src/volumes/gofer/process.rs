//! The file server's process: what it gives up at its start, and the orders that it takes from the daemon.

use std::convert::Infallible;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::channel;
use super::descriptors::Names;
use super::lisafs::Server;
use crate::volumes::tree::Tree;

/// The first argument, by which the binary knows to call [`run`]. The second is the user id to run as.
pub const ARGUMENT: &str = "serve-volumes";

/// A server outlives upgrades of the daemon, so these can only be added to.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Comes with the top of the volume.
    Attach {
        id: String,
    },
    /// Comes with the guest's connection.
    Serve {
        names: Option<Names>,
    },
    TellNames,
    TellDeletedBytes,
}

/// Standard input is the socket on which orders come. The process must have no other thread yet.
pub fn run(user: &str) -> io::Result<Infallible> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    confine(user.parse().map_err(io::Error::other)?)?;
    let server = Arc::new(Server::default());
    loop {
        // The daemon learns of a failure by the missing reply.
        let _ = listener.accept().and_then(|(daemon, _)| obey(&server, daemon));
    }
}

/// Leaves the process with only the rights to act on any file that it can reach, and with no way to reach one outside
/// the volumes that it is given.
fn confine(user: u32) -> io::Result<()> {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let context = rustix::mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_create(&context)?;
    let empty = rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    rustix::process::fchdir(empty)?;
    rustix::process::chroot(".")?;

    let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(user));
    thread::set_no_new_privs(true)?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let kept = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::DAC_READ_SEARCH
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // The console is a file on the data disk, and any descriptor there would let it open the others by handle.
    rustix::stdio::dup2_stdout(io::stdin())?;
    Ok(rustix::stdio::dup2_stderr(io::stdin())?)
}

fn obey(server: &Arc<Server>, mut daemon: UnixStream) -> io::Result<()> {
    let (descriptor, mut order) = (receive_descriptor(&daemon), Vec::new());
    daemon.read_to_end(&mut order)?;
    let reply = match serde_json::from_slice(&order)? {
        Order::Attach { id } => {
            server.attach(id, Tree::at(descriptor?)?);
            serde_json::to_vec(&())
        }
        Order::Serve { names } => {
            names.into_iter().for_each(|names| server.begin_restore(names));
            let (server, guest) = (server.clone(), UnixStream::from(descriptor?));
            std::thread::Builder::new().spawn(move || channel::serve_socket(&server, &guest))?;
            serde_json::to_vec(&())
        }
        Order::TellNames => serde_json::to_vec(&server.names()),
        Order::TellDeletedBytes => serde_json::to_vec(&server.deleted_bytes()),
    };
    daemon.write_all(&reply?)
}

/// Reads the byte that comes before each order.
fn receive_descriptor(daemon: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(daemon, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let received = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    received.ok_or_else(|| io::Error::other("the order lacks its descriptor"))
}

//! Mounts volumes. In a VM it also passes the kernel's FUSE requests to the node.
//!
//! Each such relay has a thread of its own, since any other of the agent's may be waiting for the volume.

mod holders;

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::extract::{self, Request, State};
use axum::response::Response;
use axum::routing::get;
use hyper_util::rt::TokioIo;
use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};
use sandlot_protocol::volumes::{
    GVISOR_DIRECTORY, KillHoldersOfDeleted, MAX_MESSAGE_BYTES, MountVolume, REQUESTS_ROUTE, RESERVED_PATHS,
};
use sandlot_protocol::{Failure, FailureKind};

use crate::error::{About, Result, off_thread};
use crate::wire::{self, Serve};

/// `FUSE_FORGET`, `FUSE_INTERRUPT` and `FUSE_BATCH_FORGET`. They have no reply, and the node has no use for them.
const UNANSWERED: [u32; 3] = [2, 36, 42];

/// By id.
type Mounts = Arc<Mutex<HashMap<String, (PathBuf, Arc<Relay>)>>>;

#[derive(Default)]
struct Relay {
    node: Mutex<Option<Arc<TcpStream>>>,
    connected: Condvar,
}

pub fn routes() -> Router {
    Router::new()
        .route(&format!("{REQUESTS_ROUTE}/{{id}}"), get(connect))
        .call(|mounts: Mounts, call: MountVolume| off_thread(move || mount_volume(&mounts, call)))
        .call(|mounts: Mounts, _: KillHoldersOfDeleted| {
            off_thread(move || {
                let mount_points: Vec<_> = mounts.lock().values().map(|(path, _)| path.clone()).collect();
                Ok(holders::kill(&mount_points))
            })
        })
        .with_state(Mounts::default())
}

fn mount_volume(mounts: &Mounts, call: MountVolume) -> Result<()> {
    let mut mounts = mounts.lock();
    if mounts.contains_key(&call.id) {
        return Ok(());
    }
    let path = make_mount_point(&call.path, &mounts.values().map(|(path, _)| path.as_path()).collect::<Vec<_>>())?;
    // Otherwise the root of one sandbox could leave a program that makes any user of another root.
    let mut flags = MountFlags::NOSUID | MountFlags::NODEV;
    flags.set(MountFlags::RDONLY, call.read_only);
    let relay = Arc::new(Relay::default());
    if call.uses_fuse {
        mount_fuse(&path, flags, relay.clone()).about(&call.path)?;
    } else {
        mount_bind(Path::new(GVISOR_DIRECTORY).join(&call.id), &path).about(&call.path)?;
        mount_remount(&path, flags | MountFlags::BIND, "").about(&call.path)?;
    }
    mounts.insert(call.id, (path, relay));
    Ok(())
}

/// The node has checked the path as text, but not where the image's links lead.
fn make_mount_point(asked: &str, others: &[&Path]) -> Result<PathBuf> {
    // One name at a time, so that nothing is looked up in another volume, which is not being served yet.
    let mut path = PathBuf::from("/");
    for name in asked.split('/').filter(|name| !name.is_empty()) {
        path.push(name);
        if path.is_symlink() {
            path = path.canonicalize().about(asked)?;
        }
        if let Some(taken) =
            RESERVED_PATHS.iter().map(Path::new).chain(others.iter().copied()).find(|taken| path.starts_with(taken))
        {
            return Err(Failure::invalid(format!("{asked} leads into {}", taken.display())));
        }
    }
    if path.parent().is_none() || others.iter().any(|other| other.starts_with(&path)) {
        return Err(Failure::invalid(format!("{asked} leads to {}, which must not be covered", path.display())));
    }
    if path.exists() && !path.is_dir() {
        return Err(Failure::invalid(format!("{asked} is not a directory")));
    }
    fs::create_dir_all(&path).about(asked).map(|()| path)
}

fn mount_fuse(path: &Path, flags: MountFlags, relay: Arc<Relay>) -> io::Result<()> {
    let device = OpenOptions::new().read(true).write(true).open("/dev/fuse")?;
    let options =
        format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", device.as_raw_fd());
    mount("volume", path, "fuse", flags, CString::new(options)?.as_c_str())?;
    std::thread::Builder::new().spawn(move || relay.run(device)).map(drop)
}

async fn connect(State(mounts): State<Mounts>, extract::Path(id): extract::Path<String>, request: Request) -> Response {
    // The lock is held while a volume is mounted, and this thread must not wait. The node asks again.
    let Some(relay) = mounts.try_lock().and_then(|mounts| Some(mounts.get(&id)?.1.clone())) else {
        return wire::refuse(&Failure::new(FailureKind::NotFound, format!("volume {id} is not mounted")));
    };
    tokio::spawn(async move {
        let upgraded = hyper::upgrade::on(request).await.ok()?;
        let node = upgraded.downcast::<TokioIo<tokio::net::TcpStream>>().ok()?.io.into_inner().into_std().ok()?;
        node.set_nonblocking(false).ok()?;
        let replaced = relay.node.lock().replace(Arc::new(node));
        relay.connected.notify_one();
        // A connection from before a restore would never say that it is dead.
        replaced?.shutdown(Shutdown::Both).ok()
    });
    wire::switch_protocols()
}

impl Relay {
    /// Returns when the volume is unmounted.
    fn run(&self, mut device: File) {
        let (mut request, mut reply) = (vec![0; MAX_MESSAGE_BYTES], vec![0; MAX_MESSAGE_BYTES]);
        loop {
            let request = match rustix::io::read(&device, &mut request[..]) {
                Ok(length) => &request[..length],
                // The request was withdrawn.
                Err(Errno::NOENT | Errno::INTR | Errno::AGAIN) => continue,
                Err(_) => return,
            };
            if !UNANSWERED.iter().any(|operation| request.get(4..8) == Some(&operation.to_le_bytes())) {
                let length = self.ask(request, &mut reply);
                // It fails if the process that asked has been killed.
                let _ = device.write(&reply[..length]);
            }
        }
    }

    /// Waits for as long as the node is away. Returns the reply's length.
    fn ask(&self, request: &[u8], reply: &mut [u8]) -> usize {
        let mut failed: Option<Arc<TcpStream>> = None;
        loop {
            let mut current = self.node.lock();
            let is_new = |node: &Arc<TcpStream>| !failed.as_ref().is_some_and(|failed| Arc::ptr_eq(failed, node));
            let Some(node) = current.clone().filter(is_new) else {
                self.connected.wait(&mut current);
                continue;
            };
            drop(current);
            match exchange(&node, request, reply) {
                Ok(length) => return length,
                // So that the node, if it is still there, connects again.
                Err(_) => drop(node.shutdown(Shutdown::Both)),
            }
            failed = Some(node);
        }
    }
}

fn exchange(mut node: &TcpStream, request: &[u8], reply: &mut [u8]) -> io::Result<usize> {
    node.write_all(request)?;
    let mut field = [0; 4];
    node.read_exact(&mut field)?;
    reply[..4].copy_from_slice(&field);
    let length = u32::from_le_bytes(field) as usize;
    node.read_exact(reply.get_mut(4..length).ok_or(Errno::MSGSIZE)?).map(|()| length)
}

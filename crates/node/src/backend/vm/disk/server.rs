//! The process that shows a [`Stack`] to a VMM as one plain file, through FUSE.
//!
//! It runs in the guest's slot, so it outlives the daemon as the guest does. Its mount exists only in the VMM's own
//! namespace, and only the VMM's user can use it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Result, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::fs::{CWD, FallocateFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, ThreadNameSpaceType};

use super::stack::Stack;
use super::{DEVICE, IN_JAIL, STACK};
use crate::message::{FUSE_HEADER_BYTES as HEADER_BYTES, Reply, Request};

/// The first argument, by which the binary knows to call [`run`]. The second is the VMM's user id.
pub const ARGUMENT: &str = "serve-disk";

const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const FALLOCATE: u32 = 43;

const VERSION: (u32, u32) = (7, 31);
/// `FUSE_BIG_WRITES` and `FUSE_MAX_PAGES`.
const FEATURES: u32 = 1 << 5 | 1 << 22;
/// `FOPEN_DIRECT_IO`: the layers are cached already, and a write that meets a full disk must fail at once.
const NO_CACHE: u32 = 1;
const MAX_DATA_BYTES: usize = 1 << 20;

/// Starts in the slot's directory, with the VMM's pidfd as standard input and no other thread. It prints a line once
/// the file is there.
pub fn run(user: &str) -> Result<()> {
    let (id, stack_dir) = (user.parse().map_err(io::Error::other)?, File::open(STACK)?);
    // This tells the daemon that a server lives.
    stack_dir.lock_shared()?;
    let device = OpenOptions::new().read(true).write(true).open(DEVICE)?;
    thread::move_into_thread_name_spaces(io::stdin().as_fd(), ThreadNameSpaceType::MOUNT)?;
    let is_needed = mount_in_jail(&device, user)?;

    rustix::process::fchdir(&stack_dir)?;
    rustix::process::chroot(".")?;
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_no_new_privs(true)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let stack = Stack::open(Path::new("/"))?;
    // The daemon may have been killed, and the next one will use this mount.
    let _ = writeln!(io::stdout());
    if is_needed { serve(device, &stack) } else { Ok(()) }
}

/// Returns false if another server has done so.
fn mount_in_jail(device: &File, user: &str) -> Result<bool> {
    // The jail's link would let the VMM open a layer again, and keep that from being freed.
    match fs::remove_file(IN_JAIL) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => return Ok(false),
        _ => File::create_new(IN_JAIL)?,
    };
    let (context, descriptor) = (mount::fsopen("fuse", FsOpenFlags::FSOPEN_CLOEXEC)?, device.as_raw_fd().to_string());
    for (key, value) in [("fd", descriptor.as_str()), ("rootmode", "100000"), ("user_id", user), ("group_id", user)] {
        mount::fsconfig_set_string(&context, key, value)?;
    }
    mount::fsconfig_create(&context)?;
    let file = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
    mount::move_mount(file, "", CWD, IN_JAIL, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    Ok(true)
}

fn serve(mut device: File, stack: &Stack) -> Result<()> {
    let (mut message, mut reply) = (vec![0; MAX_DATA_BYTES + 4096], Reply::default());
    loop {
        let length = match device.read(&mut message) {
            // The freezer interrupts a read.
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            read => read?,
        };
        let mut request = Request(&message[..length]);
        let (_length, operation, unique) = (request.u32()?, request.u32()?, request.u64()?);
        if [FORGET, BATCH_FORGET, INTERRUPT].contains(&operation) {
            continue;
        }
        reply.0.resize(HEADER_BYTES, 0);
        let outcome = perform(stack, operation, request, &mut reply);
        reply.finish_fuse(unique, outcome);
        // This fails only if the VMM has stopped waiting.
        let _ = device.write(&reply.0);
    }
}

fn perform(stack: &Stack, operation: u32, mut request: Request<'_>, reply: &mut Reply) -> Result<()> {
    let _node_and_caller = request.bytes(24)?;
    match operation {
        INIT => {
            reply.u32(VERSION.0).u32(VERSION.1).u32(0).u32(FEATURES).zeros(4);
            reply.u32(MAX_DATA_BYTES as u32).u32(1).u16((MAX_DATA_BYTES >> 12) as u16).zeros(34);
        }
        GETATTR => {
            // How long they hold, the inode and the size; then the mode and the number of links.
            reply.u64(u32::MAX.into()).zeros(8).u64(1).u64(stack.bytes).zeros(44);
            reply.u32(libc::S_IFREG | 0o600).u32(1).zeros(20);
        }
        OPEN => drop(reply.u64(0).u32(NO_CACHE).zeros(4)),
        READ => {
            let (_handle, offset, size) = (request.u64()?, request.u64()?, request.u32()?);
            stack.read(offset, &mut reply.zeros(MAX_DATA_BYTES.min(size as usize)).0[HEADER_BYTES..])?;
        }
        WRITE => {
            let (_handle, offset, size, _) = (request.u64()?, request.u64()?, request.u32()?, request.bytes(20)?);
            stack.write(offset, request.bytes(size as usize)?)?;
            reply.u32(size).zeros(4);
        }
        FALLOCATE => {
            let (_handle, offset, length, mode) = (request.u64()?, request.u64()?, request.u64()?, request.u32()?);
            if mode != (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE).bits() {
                return Err(Errno::OPNOTSUPP.into());
            }
            stack.discard(offset, length)?;
        }
        // The kernel then does without. It takes a sync for done, which suits a guest that cannot outlive the host.
        _ => return Err(Errno::NOSYS.into()),
    }
    Ok(())
}

//! The two ways in which gVisor's requests arrive: on its socket, and in shared memory.
//!
//! The formats are those of gVisor's packages `lisafs`, `flipcall` and `fdchannel`.

use std::fs::File;
use std::io::{self, IoSlice, Read, Result, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::net::{AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType};
use rustix::thread::futex;

use super::lisafs::{Answer, CHANNEL, MAX_MESSAGE_BYTES, Server};
use crate::message::{Reply, Request};

/// Each has a thread, so this many requests can be answered at once. gVisor asks for no more.
const MAX_CHANNELS: usize = 4;
/// A window begins with whose turn it is and the length of its packet, and has the packet from here on.
const PACKET_OFFSET: usize = 16;
const WINDOW_BYTES: usize = MAX_MESSAGE_BYTES + 4096;
const CLIENTS_TURN: u32 = 0;
const SERVERS_TURN: u32 = 1;

pub fn send_with(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::MSGSIZE.into());
    }
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

/// Returns when the guest is gone, or has broken the protocol.
pub fn serve_socket(server: &Arc<Server>, mut guest: &UnixStream) -> Result<()> {
    guest.set_nonblocking(false)?;
    let mut channels = 0..MAX_CHANNELS;
    loop {
        let mut header = [0; 8];
        guest.read_exact(&mut header)?;
        let mut header = Request(&header);
        let (length, kind) = (header.u32()? as usize, header.u16()?);
        let mut message = vec![0; Some(length).filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or(Errno::MSGSIZE)?];
        guest.read_exact(&mut message)?;
        let answer = match kind {
            CHANNEL => Answer::of(kind, |answer| open_channel(server, channels.next().is_some(), answer)),
            _ => server.answer(kind, Request(&message)),
        };
        let mut reply = Reply::default();
        reply.u32(answer.reply.0.len() as u32).u16(answer.kind).zeros(2).bytes(&answer.reply.0);
        let sent = send_with(guest, &reply.0, &answer.descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
        guest.write_all(&reply.0[sent..])?;
    }
}

fn open_channel(server: &Arc<Server>, is_allowed: bool, answer: &mut Answer) -> Result<()> {
    if !is_allowed {
        return Err(Errno::NOMEM.into());
    }
    let memory = File::from(rustix::fs::memfd_create("channel", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    memory.set_len(WINDOW_BYTES as u64)?;
    rustix::fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let (server, shared) = (server.clone(), memory.try_clone()?);
    std::thread::Builder::new().spawn(move || serve_channel(&server, &Window::map(&shared)?, &ours))?;
    answer.reply.u64(0).u64(WINDOW_BYTES as u64);
    answer.descriptors = vec![memory.into(), theirs];
    Ok(())
}

/// Descriptors cannot go through memory, so each channel has a `socket` for them.
fn serve_channel(server: &Server, window: &Window, socket: &OwnedFd) -> Result<()> {
    // Both sides begin with an empty JSON object.
    window.receive()?;
    window.send(b"{}\n")?;
    loop {
        let packet = window.receive()?;
        let mut request = Request(&packet);
        let (kind, _) = (request.u16()?, request.u16()?);
        let Answer { kind, reply, descriptors } = server.answer(kind, request);
        let sent = descriptors.iter().take_while(|descriptor| send_with(socket, &[], &[descriptor.as_fd()]).is_ok());
        window.send(&Reply::default().u16(kind).u16(sent.count() as u16).bytes(&reply.0).0)?;
    }
}

/// Memory that the guest's kernel can write at any time, so a packet is copied out before it is read. It is never
/// unmapped.
struct Window(*mut u8);

impl Window {
    fn map(memory: &File) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start =
            unsafe { rustix::mm::mmap(std::ptr::null_mut(), WINDOW_BYTES, access, MapFlags::SHARED, memory, 0) }?;
        Ok(Self(start.cast()))
    }

    /// Whose turn it is, and the packet's length.
    fn header(&self) -> &[AtomicU32; 2] {
        // SAFETY: the mapping is aligned to a page, cannot shrink, and lasts as long as the process.
        unsafe { &*self.0.cast() }
    }

    fn receive(&self) -> Result<Vec<u8>> {
        let [turn, length] = self.header();
        loop {
            match turn.load(Ordering::Acquire) {
                SERVERS_TURN => break,
                // Whatever ends the wait, the turn is read again.
                CLIENTS_TURN => futex::wait(turn, futex::Flags::empty(), CLIENTS_TURN, None).unwrap_or_default(),
                _ => return Err(io::ErrorKind::BrokenPipe.into()),
            }
        }
        let mut packet = vec![0; (length.load(Ordering::Relaxed) as usize).min(WINDOW_BYTES - PACKET_OFFSET)];
        // SAFETY: the length is within the mapping, and any bytes are valid.
        unsafe { self.0.add(PACKET_OFFSET).copy_to_nonoverlapping(packet.as_mut_ptr(), packet.len()) };
        Ok(packet)
    }

    fn send(&self, packet: &[u8]) -> Result<()> {
        if packet.len() > WINDOW_BYTES - PACKET_OFFSET {
            return Err(Errno::MSGSIZE.into());
        }
        // SAFETY: the length has been checked, and nothing of ours refers to that part of the mapping.
        unsafe { self.0.add(PACKET_OFFSET).copy_from_nonoverlapping(packet.as_ptr(), packet.len()) };
        let [turn, length] = self.header();
        length.store(packet.len() as u32, Ordering::Relaxed);
        turn.compare_exchange(SERVERS_TURN, CLIENTS_TURN, Ordering::Release, Ordering::Relaxed)
            .map_err(|_| Errno::PIPE)?;
        Ok(futex::wake(turn, futex::Flags::empty(), 1).map(drop)?)
    }
}

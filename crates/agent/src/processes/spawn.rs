//! Starts a process as another user without copying the agent's address space.
//!
//! `posix_spawn` cannot change user or cgroup, and `std` falls back to `fork` for those, which under
//! gVisor builds a whole address space only for `exec` to discard it. So this is `vfork` by hand:
//! the child borrows the agent's memory while the calling thread sleeps. It must not allocate, lock
//! or panic, and it changes ids with raw system calls, because libc's would change the agent's too.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit};
use rustix::{stdio, thread};

use crate::users::User;

const STACK_BYTES: usize = 64 << 10;
/// The usual soft limit. Programs such as `su` close every number below it, and `select` takes none above it.
const SOFT_OPEN_FILES: u64 = 1024;

pub struct Plan<'a> {
    /// Tried in order, as `execvp` tries the directories of `PATH`.
    pub programs: &'a [CString],
    pub argv: &'a [CString],
    pub env: &'a [CString],
    pub cwd: &'a CStr,
    pub user: &'a User,
    /// Makes setuid bits and file capabilities void, for the process and all that it starts.
    pub no_new_privileges: bool,
    /// The `cgroup.procs` files to join.
    pub cgroups: &'a [CString],
    pub stdio: [BorrowedFd<'a>; 3],
    /// Makes standard input the controlling terminal.
    pub is_terminal: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SpawnError {
    pub step: Step,
    pub errno: Errno,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Prepare,
    EnterDirectory,
    Execute,
}

/// What the child sees of its parent.
struct Shared<'a> {
    plan: &'a Plan<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    error: Option<SpawnError>,
}

impl Plan<'_> {
    pub(super) fn spawn(&self) -> Result<Pid, SpawnError> {
        let pointers = |strings: &[CString]| strings.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let mut shared = Shared { plan: self, argv: pointers(self.argv), env: pointers(self.env), error: None };
        let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: `top` is the aligned end of a stack that nothing else uses. `CLONE_VFORK` suspends
        // this thread until the child has execed or died, so the stack and `shared` outlive its use of them.
        let pid = unsafe { libc::clone(child, top, flags, (&raw mut shared).cast()) };
        match (shared.error, Pid::from_raw(pid.max(0))) {
            (Some(error), _) => Err(error),
            (None, Some(pid)) => Ok(pid),
            (None, None) => Err(SpawnError { step: Step::Prepare, errno: last_errno() }),
        }
    }

    fn prepare(&self) -> rustix::io::Result<()> {
        for signal in [libc::SIGPIPE, libc::SIGCHLD] {
            // SAFETY: the default action runs no code of ours, and the child has its own table of actions.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        for cgroup in self.cgroups {
            let members = rustix::fs::open(cgroup.as_c_str(), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(members, b"0")?;
        }
        process::setsid()?;
        let [input, output, errors] = self.stdio;
        stdio::dup2_stdin(input)?;
        stdio::dup2_stdout(output)?;
        stdio::dup2_stderr(errors)?;
        if self.is_terminal {
            process::ioctl_tiocsctty(input)?;
        }
        let open_files = process::getrlimit(Resource::Nofile);
        process::setrlimit(Resource::Nofile, Rlimit { current: Some(SOFT_OPEN_FILES), ..open_files })?;
        if self.no_new_privileges {
            thread::set_no_new_privs(true)?;
        }
        let User { uid, gid, groups, .. } = self.user;
        thread::set_thread_groups(groups)?;
        thread::set_thread_res_gid(*gid, *gid, *gid)?;
        thread::set_thread_res_uid(*uid, *uid, *uid)
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: this is the pointer that `spawn` passed, and the thread that owns it is suspended.
    let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
    let plan = shared.plan;
    shared.error = Some(if let Err(errno) = plan.prepare() {
        SpawnError { step: Step::Prepare, errno }
    } else if let Err(errno) = process::chdir(plan.cwd) {
        SpawnError { step: Step::EnterDirectory, errno }
    } else {
        SpawnError { step: Step::Execute, errno: execute(shared) }
    });
    127
}

/// Returns only if no program could be run, with the most telling reason.
fn execute(shared: &Shared<'_>) -> Errno {
    let mut reason = Errno::NOENT;
    for program in shared.plan.programs {
        // SAFETY: both arrays end with a null pointer, and point to C strings that the plan keeps alive.
        unsafe { libc::execve(program.as_ptr(), shared.argv.as_ptr(), shared.env.as_ptr()) };
        match last_errno() {
            Errno::NOENT | Errno::NOTDIR => {}
            Errno::ACCESS => reason = Errno::ACCESS,
            other => return other,
        }
    }
    reason
}

fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

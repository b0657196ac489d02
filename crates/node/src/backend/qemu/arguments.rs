//! QEMU's command line. Paths are the fixed names inside the jail, and all else is numbers.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Qemu;
use crate::Resources;
use crate::backend::vm::{KERNEL_ARGUMENTS, disk, file, guest_mac};
use crate::network::TAP_NAME;

/// The memory that QEMU keeps for translated code when it emulates.
pub const TRANSLATION_CACHE_MIB: u64 = 256;

const BARE: [&str; 5] = ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"];
/// The kernel finds virtio devices only through ACPI.
const MACHINE: &str = "microvm,acpi=on,pit=on,pic=on,rtc=on,suppress-vmdesc=on";
/// Guests get no nested virtualization, which is KVM's least tried part.
const KVM_CPU: &str = "host,vmx=off,svm=off";
/// Five-level paging and string instructions only slow an emulator down.
const EMULATED_CPU: &str = "max,svm=off,la57=off,erms=off,fsrm=off";
/// A triple fault, which `-no-reboot` turns into an exit, needs no firmware.
const REBOOT: &str = "reboot=t";
/// Above the kernel. `-initrd` would load it at the top of memory, where for some sizes of it, it
/// overwrites the firmware's ACPI tables.
const INITRD_ADDRESS: u64 = 96 << 20;

/// The machine, which must be the same when it boots and whenever it is restored.
pub fn machine(qemu: &Qemu, resources: Resources, layers: &[String], qmp: RawFd) -> Vec<String> {
    let (accelerator, cpu) = match qemu.emulated {
        true => (format!("tcg,tb-size={TRANSLATION_CACHE_MIB}"), EMULATED_CPU),
        false => ("kvm".into(), KVM_CPU),
    };
    let size = format!("{}M", resources.memory_mib);
    let access = if qemu.shares_memory() { ",readonly=on,rom=off" } else { "" };
    let memory = format!("memory-backend-file,id=memory,size={size},mem-path=/{},share=off{access}", file::MEMORY);
    // A running guest does not survive the host, so flushes would protect nothing; snapshots do their own.
    let drive = |name: &str| format!("id={name},file=/{name},if=none,format=raw,cache=unsafe,file.locking=off");
    let options = [
        ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny".into()),
        ("-machine", format!("{MACHINE},memory-backend=memory,dump-guest-core=off,mem-merge=off")),
        ("-accel", accelerator),
        ("-cpu", cpu.into()),
        ("-smp", resources.cpus.to_string()),
        ("-m", size),
        ("-object", memory),
        // The saved state has no such section.
        ("-global", "migration.send-configuration=off".into()),
        ("-global", "virtio-mmio.force-legacy=false".into()),
        ("-chardev", format!("socket,id=qmp,fd={qmp},server=on,wait=off")),
        ("-mon", "chardev=qmp,mode=control".into()),
        ("-serial", "stdio".into()),
    ];
    let layers = layers.iter().flat_map(|name| {
        [("-drive", drive(name) + ",readonly=on"), ("-device", format!("virtio-blk-device,drive={name}"))]
    });
    let devices = [
        // On a full host disk the guest stops, and repeats the write when it is resumed. An error would lose the data.
        ("-drive", drive(file::DISK) + ",discard=unmap,werror=enospc"),
        ("-device", format!("virtio-blk-device,drive={}", file::DISK)),
        ("-netdev", format!("tap,id=link,ifname={TAP_NAME},script=no,downscript=no")),
        ("-device", format!("virtio-net-device,netdev=link,mac={}", guest_mac())),
    ];
    let options = options.into_iter().chain(layers).chain(devices).flat_map(|(name, value)| [name.into(), value]);
    BARE.map(String::from).into_iter().chain(options).collect()
}

/// The writable disk as [`machine`] describes it, in the form that a running QEMU takes.
pub fn disk_node(name: &str) -> Value {
    let file = json!({"driver": "file", "filename": disk::IN_JAIL, "locking": "off"});
    json!({"node-name": name, "driver": "raw", "discard": "unmap", "cache": {"no-flush": true}, "file": file})
}

pub async fn boot(emulated: bool, initrd_bytes: u64) -> Vec<String> {
    let mut line = format!("{KERNEL_ARGUMENTS} {REBOOT} quiet initrdmem={INITRD_ADDRESS:#x},{initrd_bytes}");
    // The kernel reads `initrdmem` too late to reserve it, and would free those pages twice.
    line += &format!(" memmap={}M${INITRD_ADDRESS:#x}", initrd_bytes.div_ceil(1 << 20));
    if emulated {
        // On a busy host an emulated kernel mistimes its own calibration and falls back to a coarse
        // clock. Its counter is the host's, so tell it the rate. Emulated CPUs do not speculate.
        let khz = time_stamp_khz().await;
        line += &format!(" tsc_early_khz={khz} tsc=reliable no_timer_check mitigations=off");
    }
    let loader = format!("loader,file=/{},addr={INITRD_ADDRESS:#x},force-raw=on", file::INITRD);
    vec!["-kernel".into(), format!("/{}", file::KERNEL), "-device".into(), loader, "-append".into(), line]
}

/// A machine with nothing but a console; the caller adds the kernel.
pub fn trial() -> Vec<String> {
    let line = format!("{KERNEL_ARGUMENTS} {REBOOT} quiet");
    let machine = ["-machine", MACHINE, "-accel", "kvm", "-cpu", KVM_CPU, "-m", "256M", "-serial", "stdio"];
    BARE.into_iter().chain(machine).chain(["-append", &line]).map(String::from).collect()
}

async fn time_stamp_khz() -> u128 {
    const SPAN: Duration = Duration::from_millis(50);
    // Of a few readings, the one least disturbed by the scheduler.
    let read = || {
        let readings = [(); 5].map(|()| (time_stamp(), Instant::now(), time_stamp()));
        readings.into_iter().fold(readings[0], |best, next| {
            if next.2.wrapping_sub(next.0) < best.2.wrapping_sub(best.0) { next } else { best }
        })
    };
    let (first, began, _) = read();
    tokio::time::sleep(SPAN).await;
    let (last, ended, _) = read();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (ended - began).as_nanos()
}

#[cfg(target_arch = "x86_64")]
fn time_stamp() -> u64 {
    // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// A rate of zero lets the kernel calibrate by itself.
#[cfg(not(target_arch = "x86_64"))]
fn time_stamp() -> u64 {
    0
}

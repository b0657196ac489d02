//! From a VM's initrd into its root file system.

pub fn enter_root() -> std::io::Result<()> {
    Ok(())
}

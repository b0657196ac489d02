//! gVisor (main replaces this file).
pub struct Gvisor;
impl Gvisor {
    #[allow(clippy::new_ret_no_self)]
    pub async fn new(
        _: &std::path::Path,
        _: &crate::host::Pins,
        _: &'static [u8],
    ) -> crate::Result<super::vm::Vm<super::qemu::Qemu>> {
        Err(crate::Error::NotRunning)
    }
}

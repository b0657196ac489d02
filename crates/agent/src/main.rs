//! The guest's init and its services.

mod handover;

fn main() -> std::io::Result<()> {
    handover::to_agent_on_stdin()
}

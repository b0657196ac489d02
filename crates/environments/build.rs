//! `include_dir!` embeds the catalogue without telling Cargo.

fn main() {
    println!("cargo::rerun-if-changed=../../catalogue");
}

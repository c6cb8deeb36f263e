//! Lists the manual's chapters, which the binary serves to hosts that have no internet.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../docs");
    let mut chapters = Vec::new();
    for entry in fs::read_dir("../docs")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".md") {
            let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/../docs/\", {name:?})");
            chapters.push(format!("({name:?}, include_str!({path}))"));
        }
    }
    chapters.sort();
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(Path::new(&out).join("chapters.rs"), format!("&[{}]", chapters.join(",\n")))
}

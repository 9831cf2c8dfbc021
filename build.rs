//! Compiles the agent's gRPC contract, with no `protoc`, and links the agent statically.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The shared libraries that Rust's standard library names, and the archives that stand in for each.
const STAND_INS: [(&str, &str); 7] = [
    ("gcc_s", "-l:libgcc_eh.a -l:libgcc.a"),
    ("c", "-l:libc.a -l:libgcc_eh.a -l:libgcc.a"),
    ("m", "-l:libm.a"),
    ("dl", "-l:libdl.a"),
    ("pthread", "-l:libpthread.a"),
    ("rt", "-l:librt.a"),
    ("util", "-l:libutil.a"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["metald/agent/v1/agent.proto"], ["proto"])?;
    tonic_prost_build::configure().build_transport(false).btree_map(".").compile_fds(descriptors)?;
    link_agent_statically()
}

/// The agent's ramdisk has no libraries. `crt-static` would make the daemon static too, and cut it off from the
/// system's name service, so the agent's linker alone is shown scripts under the shared libraries' names.
fn link_agent_statically() -> Result<(), Box<dyn Error>> {
    let target = |name| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    if target("OS") != "linux" || target("ENV") != "gnu" || target("FEATURE").contains("crt-static") {
        return Ok(());
    }
    if let Some(missing) = ["libc.a", "rcrt1.o"].into_iter().find(|file| locate(file).is_none()) {
        println!(
            "cargo::warning=there is no {missing}, so metald-agent will not be fit for an agent image; \
             install libc6-dev or glibc-static, and run `cargo clean -p metald`"
        );
        return Ok(());
    }
    let folder = Path::new(&env::var("OUT_DIR")?).join("static");
    fs::create_dir_all(&folder)?;
    for (library, archives) in STAND_INS {
        fs::write(folder.join(format!("lib{library}.so")), format!("GROUP({archives})\n"))?;
    }
    println!("cargo::rustc-link-arg-bin=metald-agent=-static-pie");
    println!("cargo::rustc-link-arg-bin=metald-agent=-L{}", folder.display());
    Ok(())
}

fn locate(file: &str) -> Option<PathBuf> {
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".to_owned());
    let output = Command::new(linker).arg(format!("-print-file-name={file}")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}

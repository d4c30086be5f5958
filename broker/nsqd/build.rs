//! Generates the gRPC service that brokers offer each other, and the list of the admin page's files.

use std::{env, fs, io, path::Path};

use tonic_build::manual::{Builder, Method, Service};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=page");
    generate_service();
    let list = format!("&[{}]", page_files(Path::new(""))?.concat());
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("page.rs"), list)
}

/// An entry of the list for each file below `page/FOLDER` that a browser needs.
fn page_files(folder: &Path) -> io::Result<Vec<String>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(Path::new("page").join(folder))? {
        let entry = entry?;
        let name = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            entries.extend(page_files(&name)?);
        } else if name
            .extension()
            .is_some_and(|it| ["html", "css", "js", "svg"].iter().any(|known| it == *known))
        {
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/page/", {name:?})"#);
            entries.push(format!("({name:?}, include_bytes!({path})),"));
        }
    }
    entries.sort();
    Ok(entries)
}

/// Its messages are in `src/peer/frame.rs`.
fn generate_service() {
    let exchange = Method::builder()
        .name("exchange")
        .route_name("Exchange")
        .input_type("crate::peer::frame::Frame")
        .output_type("crate::peer::frame::Frame")
        .codec_path("tonic_prost::ProstCodec")
        .client_streaming()
        .server_streaming()
        .build();
    let service = Service::builder().package("nsq").name("Peer").method(exchange).build();
    Builder::new().compile(&[service]);
}

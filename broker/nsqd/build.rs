//! Generates the gRPC service that brokers offer each other. Its messages are in `src/peer/frame.rs`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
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
    println!("cargo::rerun-if-changed=build.rs");
}

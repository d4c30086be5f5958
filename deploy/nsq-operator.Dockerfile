# The context holds a static nsq-operator. `cargo xtask images` prepares it.
FROM scratch
COPY nsq-operator /nsq-operator
USER 65532:65532
ENTRYPOINT ["/nsq-operator"]

# The context holds a static nsqd and an empty folder, data. `cargo xtask images` prepares it.
FROM scratch
COPY nsqd /nsqd
COPY --chown=65532:65532 data /data
ENV NSQD_TCP_ADDRESS=0.0.0.0:4150 \
    NSQD_HTTP_ADDRESS=0.0.0.0:4151 \
    NSQD_LOOKUP_ADDRESS=0.0.0.0:4161 \
    NSQD_DATA_PATH=/data
USER 65532:65532
VOLUME /data
EXPOSE 4150 4151 4161
ENTRYPOINT ["/nsqd"]

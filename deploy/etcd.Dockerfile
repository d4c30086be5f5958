# Stands in for etcd's own image where no registry can be reached, so it keeps that image's path.
# The context holds a static etcd. `cargo xtask images` prepares it.
FROM scratch
COPY etcd /usr/local/bin/etcd
USER 65532:65532
CMD ["/usr/local/bin/etcd"]

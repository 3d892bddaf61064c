# The binary is built on Debian 12, so that the same one also runs on Amazon Linux 2023.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
# Cargo refuses a manifest whose tests and benchmarks are missing.
COPY tests/it/main.rs tests/it/
COPY benches benches
RUN cargo build --release --locked \
 && install -D -t /out target/release/headroomd \
 && mkdir /state

# This image has glibc, OpenSSL, zlib and the root certificates.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/headroomd /usr/bin/
COPY --from=build --chown=65532:65532 /state /var/lib/headroomd
USER 65532:65532
# Only the state's folder is written, so the root can be read-only. SQLite needs temporary files for a large sort.
ENV HEADROOMD_CONFIG=/etc/headroomd \
    HEADROOMD_STATE=/var/lib/headroomd/state.db \
    HEADROOMD_LISTEN=0.0.0.0:9620 \
    HEADROOMD_LOG_FORMAT=json \
    SQLITE_TMPDIR=/var/lib/headroomd
EXPOSE 9620
HEALTHCHECK CMD ["/usr/bin/headroomd", "health"]
ENTRYPOINT ["/usr/bin/headroomd"]
CMD ["run"]

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
RUN cargo build --release --locked
# The image below has glibc, OpenSSL and the root certificates, but not the zlib that librdkafka needs.
RUN install -D target/release/headroomd /out/usr/bin/headroomd \
 && install -D -m 644 -t "/out/usr/lib/$(gcc -print-multiarch)" "/usr/lib/$(gcc -print-multiarch)/libz.so.1" \
 && mkdir /state

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out /
COPY --from=build --chown=65532:65532 /state /var/lib/headroomd
USER 65532:65532
# Nothing but the state is written, so the root can be read-only.
ENV HEADROOMD_CONFIG=/etc/headroomd \
    HEADROOMD_STATE=/var/lib/headroomd/state.db \
    HEADROOMD_LISTEN=0.0.0.0:9620 \
    HEADROOMD_LOG_FORMAT=json
EXPOSE 9620
HEALTHCHECK CMD ["/usr/bin/headroomd", "health"]
ENTRYPOINT ["/usr/bin/headroomd"]
CMD ["run"]

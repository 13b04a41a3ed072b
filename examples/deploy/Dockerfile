# From the repository's root: docker build -f examples/deploy/Dockerfile -t retake .
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path host --root /out

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3t64 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/bin/retake /usr/local/bin/retake
USER 65532:65532
ENV RETAKE_CONFIG=/etc/retake/retake.toml
ENTRYPOINT ["retake"]
CMD ["run"]

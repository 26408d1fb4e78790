# One image with hectare, hectare-coordinator and hectare-worker. From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t hectare .

# Both are of the Debian family, and the second's C library is no older than the first's.
ARG BUILDER_IMAGE=rust:1.95-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILDER_IMAGE} AS build
# A folder of the context with the three programs, to take in place of compiling them.
ARG BINARIES=""
ARG PROFILE=release
RUN [ -n "$BINARIES" ] \
    || { apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev; }
WORKDIR /source
COPY . .
RUN set -e; \
    if [ -z "$BINARIES" ]; then \
      cargo build --locked --profile "$PROFILE" -p hectare -p hectare-coordinator -p hectare-worker; \
      BINARIES=$(dirname target/*/hectare); \
    fi; \
    install -D -t /programs "$BINARIES/hectare" "$BINARIES/hectare-coordinator" "$BINARIES/hectare-worker"; \
    rm -rf target

FROM ${RUNTIME_IMAGE}
# What your provisioners call; and git and openssh-client if `hectare` is to submit runs or fetch modules from here.
ARG PACKAGES=""
# tini reaps what provisioners leave behind. It has the worker's token in its environment, and other processes cannot
# look into that of a program which they cannot read.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && chmod 711 /usr/bin/tini \
    && useradd --uid 10001 --user-group --create-home hectare \
    && install -d -o hectare -g hectare /var/lib/hectare /var/cache/hectare
COPY --from=build /programs/ /usr/local/bin/
ENV XDG_CACHE_HOME=/var/cache/hectare
USER 10001:10001
WORKDIR /home/hectare
ENTRYPOINT ["tini", "--"]
CMD ["hectare", "-help"]

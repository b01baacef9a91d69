# iser-attach and iser-target in a container. docs/containers.md gives the flags for each use.
ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
WORKDIR /source
COPY scripts/packages/build packages
RUN apt-get update && \
    sed 's/#.*//' packages | xargs apt-get install -y --no-install-recommends dpkg-dev
COPY . .
RUN meson setup /build --prefix /usr --buildtype release --strip && \
    meson install -C /build --destdir /image
# dpkg works out which packages hold the libraries that the programs use.
WORKDIR /shlibs
RUN mkdir debian && touch debian/control && \
    dpkg-shlibdeps -O /image/usr/bin/iser-* /image/usr/sbin/iser-* > found && \
    sed 's/^shlibs:Depends=//' found > needed

FROM $BASE
COPY --from=build /shlibs/needed /tmp/needed
RUN apt-get update && \
    apt-get satisfy -y --no-install-recommends "$(cat /tmp/needed), fuse3, ibverbs-providers" && \
    rm -rf /tmp/needed /var/lib/apt/lists/*
COPY --from=build /image/usr/bin/ /usr/bin/
COPY --from=build /image/usr/sbin/ /usr/sbin/
ENTRYPOINT ["iser-attach"]
CMD ["--help"]

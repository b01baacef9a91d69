# iser-attach and iser-target in a container. docs/guides/containers.md gives the flags for each use.
ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
WORKDIR /source
COPY scripts/packages/build packages
RUN apt-get update && \
    sed 's/#.*//' packages | xargs apt-get install -y --no-install-recommends dpkg-dev
COPY . .
RUN meson setup /build --prefix /usr --buildtype release --strip -Dcsi=enabled && \
    meson install -C /build --destdir /image && \
    mkdir /csi && mv /image/usr/sbin/iser-attach-csi /csi && rm /image/usr/sbin/iser-attach-lio-thin
# dpkg works out which packages hold the libraries that the programs use.
WORKDIR /shlibs
RUN mkdir debian && touch debian/control && \
    dpkg-shlibdeps -O /image/usr/bin/iser-* /image/usr/sbin/iser-* > needed && \
    dpkg-shlibdeps -O /csi/iser-attach-csi > needed-by-csi && \
    sed -i 's/^shlibs:Depends=//' needed needed-by-csi

FROM $BASE AS programs
COPY --from=build /shlibs/needed /tmp/needed
RUN apt-get update && \
    apt-get satisfy -y --no-install-recommends "$(cat /tmp/needed), fuse3, ibverbs-providers" && \
    rm -rf /tmp/needed /var/lib/apt/lists/*
COPY --from=build /image/usr/bin/ /usr/bin/
COPY --from=build /image/usr/sbin/ /usr/sbin/

# For the Helm chart: podman build --target csi
FROM programs AS csi
COPY --from=build /shlibs/needed-by-csi /tmp/needed
RUN apt-get update && \
    apt-get satisfy -y --no-install-recommends \
        "$(cat /tmp/needed), e2fsprogs, kmod, openssh-client, xfsprogs" && \
    rm -rf /tmp/needed /var/lib/apt/lists/*
COPY --from=build /csi/ /usr/sbin/
ENTRYPOINT ["iser-attach-csi"]
CMD ["--help"]

# The last stage is the default.
FROM programs
ENTRYPOINT ["iser-attach"]
CMD ["--help"]

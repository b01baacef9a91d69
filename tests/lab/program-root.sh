# shellcheck shell=bash
# A container's root with no distribution in it, for tests that have no time to build the image.

# make_program_root ROOT PROGRAM...   those in /bin, with busybox, modprobe and Soft-RoCE's provider
make_program_root() {
	local root=$1 provider applet
	provider=$(echo /usr/lib/*/libibverbs/librxe-*.so)
	mkdir -p "$root"/{bin,sbin,etc,tmp}
	ldd "${@:2}" /sbin/modprobe "$provider" | awk '/^\t.*\// { print $(NF - 1) }' | sort -u |
		xargs cp -L --parents -t "$root"
	install --strip -t "$root/bin" "${@:2}"
	cp -L --parents -t "$root" /sbin/modprobe "$provider" /etc/libibverbs.d/rxe.driver
	ln -s /proc/mounts "$root/etc/mtab"
	cp /bin/busybox "$root/bin"
	for applet in $(busybox --list); do
		[[ -e $root/bin/$applet || -e $root/sbin/$applet ]] || ln -s busybox "$root/bin/$applet"
	done
}

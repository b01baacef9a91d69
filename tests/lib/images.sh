# shellcheck shell=bash disable=SC2034 source-path=SCRIPTDIR
# LUNs with known contents, for the suites of the FUSE file and of backups. Source it after suite.sh.
. "$SOURCE/tests/lib/daemon.sh"
. "$SOURCE/tests/lib/target.sh"
. "$SOURCE/tests/lib/tgtd.sh"
. "$SOURCE/tests/lib/sparse.sh"

# serve iser-target|tgtd FILE SIZE   sets U to the LUN's URL
serve() {
	if [[ $1 == tgtd ]]; then
		tgtd_start "$(free_port)"
		tgtd_add_disk "$2" "$3"
		U=$TGT_URL/1
	else
		truncate -s "$3" "$2"
		target_start "$2" "${@:4}"
		U=$TARGET_URL
	fi
}

use_fuse() {
	needs_fuse
	defer remove_mounts
}

need_root() {
	((EUID == 0)) || skip "only root can act as another user"
}

# Takes away the dead mounts that a failed test has left.
remove_mounts() {
	local mount
	for mount in $(findmnt -rn -t fuse.iser-attach -o TARGET); do
		[[ $mount != "$WORK"/* ]] || fusermount3 -uz "$mount"
	done
}

# attach_file [OPTION...]   has the daemon serve $U as luns/disk, and sets FILE
attach_file() {
	use_fuse
	[[ ${FILE:-} ]] || daemon_use
	FILE=$(iser-attach "$U" --fuse luns --name disk "$@" 3>&-)
}

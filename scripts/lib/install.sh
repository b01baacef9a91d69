# shellcheck shell=bash
# Installs the Debian packages that a script needs. Source it.
PACKAGE_LISTS=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../packages")

# Prints those of its arguments that are not installed.
missing_packages() { # PACKAGE...
	local package installed
	# shellcheck disable=SC2016 # the variables are dpkg's
	installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2> /dev/null) || true
	for package; do
		[[ $installed$'\n' == *"installed $package"$'\n'* &&
			$installed$'\n' != *"-installed $package"$'\n'* ]] || echo "$package"
	done
}

# A LIST is a file of package names, given by its path or by its name under scripts/packages.
install_packages() { # LIST...
	local list names wanted=() missing as_root=()
	for list; do
		[[ $list == */* ]] || list=$PACKAGE_LISTS/$list
		names=$(sed 's/#.*//' "$list") || return
		read -rd '' -a names <<< "$names" || true
		wanted+=("${names[@]}")
	done
	if ! command -v dpkg-query > /dev/null; then
		echo "This is not a Debian system. Going on, in the hope that it has: ${wanted[*]}" >&2
		return 0
	fi
	mapfile -t missing < <(missing_packages "${wanted[@]}" | sort -u)
	((${#missing[@]})) || return 0

	if ((EUID != 0)); then
		if ! command -v sudo > /dev/null; then
			echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
			return 1
		fi
		as_root=(sudo)
	fi
	echo "Installing ${missing[*]}" >&2
	# Tests start their own servers: SYSTEMD_OFFLINE keeps a package from starting one for all.
	local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1
		apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
	# One broken source fails the update, yet the others may hold all that we need.
	"${apt[@]}" update >&2 || true
	"${apt[@]}" install -y --no-install-recommends "${missing[@]}" > /dev/null
}

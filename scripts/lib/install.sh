# shellcheck shell=bash
# Installs the packages that a script needs, with apt or dnf. Source it.
PACKAGE_LISTS=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../packages")

# Each of these two prints those of its arguments that are not installed.
apt_missing() { # PACKAGE...
	# shellcheck disable=SC2016 # the variables are dpkg's
	local package installed line='${db:Status-Status} ${Package}'
	installed=$(dpkg-query -W -f "$line\n$line:\${Architecture}\n" "$@" 2> /dev/null) || true
	for package; do
		[[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || echo "$package"
	done
}

dnf_missing() { # PACKAGE...
	local package
	for package; do rpm --query --whatprovides "$package" &> /dev/null || echo "$package"; done
}

as_root() { # COMMAND...
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_install() { # PACKAGE...
	# Tests start their own servers: SYSTEMD_OFFLINE keeps a package from starting one for all.
	local apt=(as_root env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1
		apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
	# One broken source fails the update, yet the others may hold all that we need.
	"${apt[@]}" update >&2 || true
	"${apt[@]}" install -y --no-install-recommends "$@" > /dev/null
}

# Which repositories a host trusts is for its administrator to say, so none is enabled here.
dnf_install() { # PACKAGE...
	as_root dnf install -y -q --setopt=install_weak_deps=False "$@" >&2 && return
	echo "dnf could not install them. On RHEL and its rebuilds, enable the CRB and EPEL" \
		"repositories first: see docs/guides/install.md." >&2
	return 1
}

# A LIST is a file of package names, given by its path or by its name under scripts/packages.
# Those are Debian's names. dnf's are in the file of the same name in dnf/, if there is one.
install_packages() { # LIST...
	local manager='' list names wanted=() missing
	if command -v apt-get > /dev/null; then
		manager='apt-get'
	elif command -v dnf > /dev/null; then
		manager=dnf
	fi
	for list; do
		[[ $list == */* ]] || list=$PACKAGE_LISTS/$list
		if [[ $manager == dnf && -f $list && ! -f ${list%/*}/dnf/${list##*/} ]]; then
			echo "Install your system's equivalents of the Debian packages in $list." >&2
			continue
		fi
		[[ $manager != dnf ]] || list=${list%/*}/dnf/${list##*/}
		names=$(sed 's/#.*//' "$list") || return
		read -rd '' -a names <<< "$names" || true
		wanted+=("${names[@]}")
	done
	if [[ ! $manager ]]; then
		echo "This system has neither apt nor dnf. Going on, in the hope that it has:" \
			"${wanted[*]}" >&2
		return 0
	fi
	mapfile -t missing < <("${manager%-get}_missing" "${wanted[@]}" | sort -u)
	((${#missing[@]})) || return 0

	if ((EUID != 0)) && ! command -v sudo > /dev/null; then
		echo "Packages are missing. As root, run: $manager install ${missing[*]@Q}" >&2
		return 1
	fi
	echo "Installing ${missing[*]}" >&2
	"${manager%-get}_install" "${missing[@]}"
}

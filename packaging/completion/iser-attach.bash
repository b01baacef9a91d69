# bash completion for iser-attach. The build fills in the table of commands.
# shellcheck shell=bash

# Sets $operands and $flags for a command, or $operands to the commands themselves for ''.
_iser_attach_describe() {
	case $1 in
	# @BASH_CASES@
	*) return 1 ;;
	esac
}

_iser_attach_offer() { # WORDS, one a line
	local word
	while read -r word; do
		[[ $word && $word == "$cur"* ]] && COMPREPLY+=("$word")
	done <<< "$1"
}

_iser_attach_keys() {
	printf '%s=\n' chap-{user,secret-file} connections exclusive limit-{bandwidth,iops} \
		{command,no-path,ping}-timeout queue-depth read-only
}

_iser_attach_value() { # KIND
	case $1 in
	VOLUME) _iser_attach_offer "$("${words[0]}" list 2> /dev/null | sed '1d; s/ .*//')" ;;
	COMMAND) _iser_attach_offer "$(_iser_attach_describe '' && echo "${operands//|/$'\n'}")" ;;
	KEY=VALUE) _iser_attach_offer "$(_iser_attach_keys)" && compopt -o nospace ;;
	DIR) _filedir -d ;;
	FILE | PATH | SOURCE | DESTINATION) _filedir ;;
	USER) _iser_attach_offer "$(compgen -u)" ;;
	GROUP) _iser_attach_offer "$(compgen -g)" ;;
	[[:lower:]]*) _iser_attach_offer "${1//|/$'\n'}" ;;
	esac
}

# The KIND of a flag's value, or failure if it takes none.
_iser_attach_kind() { # FLAG
	local flag
	for flag in "${flags[@]}"; do
		[[ $flag == "$1="* ]] && echo "${flag#*=}" && return
	done
	return 1
}

_iser_attach() {
	local cur prev words cword split operands=() flags=() first=2 position=0 kind i
	_init_completion -s -n : || return
	if ((cword == 1)) && [[ $cur != -* && $prev != -* ]]; then
		_iser_attach_value COMMAND
		return
	fi
	# A URL or a flag in the command's place means attach.
	if ! _iser_attach_describe "${words[1]}"; then
		_iser_attach_describe attach
		first=1
	fi

	for ((i = first; i < cword; i++)); do
		case ${words[i]} in
		--)
			while [[ ${COMP_WORDS[i]} != -- ]]; do ((i++)); done
			_command_offset $((i + 1))
			return
			;;
		-*) _iser_attach_kind "${words[i]}" > /dev/null && ((i++)) ;;
		*) ((position++)) ;;
		esac
	done

	if kind=$(_iser_attach_kind "$prev") || [[ $split == true ]]; then
		_iser_attach_value "$kind"
	elif [[ $cur == -* ]]; then
		_iser_attach_offer "$(printf '%s\n' "${flags[@]%%=*}")"
	else
		kind=${operands[position]:-}
		[[ $kind || ${operands[*]} != *... ]] || kind=${operands[-1]}
		_iser_attach_value "${kind//[].[]/}"
	fi
}

complete -F _iser_attach iser-attach

#compdef iser-attach
# zsh completion for iser-attach. The build fills in the table of commands.

_iser_attach_describe() {
	case $1 in
	# @ZSH_CASES@
	*) return 1 ;;
	esac
}

_iser_attach_value() {
	local -a specifications
	case $1 in
	VOLUME) compadd -- ${${${(f)"$($program list 2> /dev/null)"}[2,-1]}%% *} ;;
	COMMAND)
		if [[ $command == run ]]; then
			_command_names -e
		else
			_iser_attach_describe ''
			_describe command specifications
		fi
		;;
	KEY=VALUE) compadd -S '' {chap-{user,secret-file},connections,exclusive,limit-{bandwidth,iops},{command,no-path,ping}-timeout,queue-depth,read-only}= ;;
	DIR) _files -/ ;;
	FILE | PATH | SOURCE | DESTINATION) _files ;;
	USER) _users ;;
	GROUP) _groups ;;
	[[:lower:]]*) compadd -- ${(s:|:)1} ;;
	*) _message -e values $1 ;;
	esac
}

local -a specifications
local program=$words[1] command
if ((CURRENT == 2)) && [[ $words[2] != -* ]]; then
	_iser_attach_value COMMAND
	return
fi
# A URL or a flag in the command's place means attach.
command=$words[2]
if _iser_attach_describe $command; then
	shift words
	((CURRENT--))
else
	_iser_attach_describe attach
fi
_arguments -S : $specifications

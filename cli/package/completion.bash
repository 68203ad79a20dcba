# Bash completion for samerun. It asks `samerun ... --help`, so it knows every command and option.
# shellcheck shell=bash

# _samerun_names SECTION HELP: the subcommands or options that one section of a help text lists.
_samerun_names() {
    sed -n "/^$1:/,/^\$/s/^  \([^ ][^ ]*\).*/\1/p" <<<"$2" | tr , '\n'
}

_samerun() {
    local command=("$1") help word index section=Subcommands
    help=$("${command[@]}" --help 2>/dev/null)
    for ((index = 1; index < COMP_CWORD; index++)); do
        word=${COMP_WORDS[index]}
        if [[ $word == -- ]]; then
            # The rest is the guest's own command line.
            if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi
            return 0
        elif _samerun_names Subcommands "$help" | grep -qxF -- "$word"; then
            command+=("$word")
            help=$("${command[@]}" --help 2>/dev/null)
        fi
    done
    [[ $2 != -* ]] || section=Options
    mapfile -t COMPREPLY < <(compgen -W "$(_samerun_names $section "$help")" -- "$2")
}

complete -o default -F _samerun samerun

#!/usr/bin/env bash
# manual.sh SAMERUN: writes the man page to stdout, from the --help of every command.
set -euo pipefail
samerun=$1
# shellcheck source=cli/package/completion.bash
source "$(dirname "$0")/completion.bash"

# Turns a help text into roff. An entry's name and its text are two or more spaces apart.
to_roff() {
    sed -E 's/\\/\\e/g; s/-/\\-/g
        /^Subcommands:/,/^$/d; /^  \\-h,/d; /^([A-Z][a-z]*:)?$/d
        t escaped; :escaped
        s/^Usage: (.*)/.PP\n\\fB\1\\fR/; t
        s/^  ([^ ]+( [^ ]+)*) *(.*)/.TP\n\\fB\1\\fR\n\\\&\3/; t
        s/^ */\\\&/'
}

describe_subcommands() {
    local name
    for name in $(_samerun_names Subcommands "$("$samerun" "$@" --help)"); do
        echo .SS samerun "$@" "$name"
        "$samerun" "$@" "$name" --help | to_roff
        describe_subcommands "$@" "$name"
    done
}

help=$("$samerun" --help)
cat <<ROFF
.TH SAMERUN 1 "" "$("$samerun" --version)" "User Commands"
.SH NAME
samerun \\- ${help%%$'\n'*}
.SH SYNOPSIS
$(to_roff <<<"${help#*$'\n'}")
.SH COMMANDS
ROFF
describe_subcommands
cat <<'ROFF'
.SH EXIT STATUS
\fBrun\fR, \fBrecord\fR and \fBreplay\fR end as the program did. \fBraces\fR, \fBinfer\fR, \fBexplore\fR,
\fBtrial\fR, \fBstore check\fR and \fBdoctor\fR exit with 1 if they find a fault, and otherwise with 0.
A failure of samerun itself, such as a replay that diverges, gives 125. \fBrun\fR and \fBrecord\fR give 126
if the program cannot be executed, and 127 if it is not found.
.SH FILES
.TP
\fI$XDG_STATE_HOME/samerun\fR, or else \fI~/.local/state/samerun\fR
The default store of each program.
.SH SEE ALSO
The manual is in \fIshare/doc/samerun\fR, and drop-ins for systemd are in
\fIshare/samerun/systemd\fR, both under the prefix where samerun is installed.
ROFF

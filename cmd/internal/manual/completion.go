package manual

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// The scripts are not urfave/cli's, which complete neither a flag's value nor run's
// command, and in its version 2 run the command at a Tab after "--".

// bashScript needs no bash-completion package. What it leaves empty, readline
// completes as a file name.
const bashScript = `# bash completion for leasefs, made from the definitions of its commands.
_leasefs() {
	local cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD - 1]}
	local flags='' valued='' actions='' runs='' words='' operands=0 i
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		mapfile -t COMPREPLY < <(compgen -W '%s --help --version' -- "$cur")
		return
	fi
	# Readline makes three words of --flag=value.
	if [[ $cur == = ]]; then
		cur=''
	elif [[ $prev == = ]]; then
		prev=${COMP_WORDS[COMP_CWORD - 2]}
	fi
	case ${COMP_WORDS[1]} in
%s	esac
	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ " $valued " == *" ${COMP_WORDS[i]} "* ]]; then
			[[ ${COMP_WORDS[i + 1]} == = ]] && ((i++))
			((i++))
		elif [[ ${COMP_WORDS[i]} != -* ]] && ((++operands == 2)) && [[ $runs ]]; then
			declare -F _command_offset >/dev/null && _command_offset "$i"
			return 0
		fi
	done
	if ((i > COMP_CWORD)); then
		case "${COMP_WORDS[1]} $prev" in
%s		esac
	elif [[ $cur == -* ]]; then
		words="$flags --help"
	elif ((operands == 0)); then
		words=$actions
	elif [[ $runs && $cur != */* ]]; then
		mapfile -t COMPREPLY < <(compgen -c -- "$cur")
		return
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$cur")
}
complete -o default -F _leasefs leasefs
`

func bashCompletion(app *cli.App) string {
	var names []string
	var commands, values strings.Builder
	for _, c := range app.VisibleCommands() {
		var flags, valued []string
		for _, o := range options(c) {
			if flags = append(flags, o.names...); o.value == "" {
				continue
			}
			valued = append(valued, o.names...)
			for _, name := range o.names {
				if o.value == "GROUP" {
					fmt.Fprintf(&values, "\t\t'%s %s') words=$(compgen -g) ;;\n", c.Name, name)
				} else if o.choices != nil {
					fmt.Fprintf(&values, "\t\t'%s %s') words='%s' ;;\n", c.Name, name, strings.Join(o.choices, " "))
				}
			}
		}
		runs := ""
		if runsCommand(c) {
			runs = " runs=1"
		}
		names = append(names, c.Name)
		fmt.Fprintf(&commands, "\t%s) flags='%s' valued='%s' actions='%s'%s ;;\n",
			c.Name, strings.Join(flags, " "), strings.Join(valued, " "), strings.Join(actions(c), " "), runs)
	}
	return fmt.Sprintf(bashScript, strings.Join(names, " "), &commands, &values)
}

const zshScript = `#compdef leasefs
# zsh completion for leasefs, made from the definitions of its commands.
local -a subcommands=(
%s)
if ((CURRENT == 2)); then
	_describe command subcommands
	return
fi
shift words
((CURRENT--))
case $words[1] in
%sesac
`

func zshCompletion(app *cli.App) string {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	plain := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	var commands, cases strings.Builder
	for _, c := range app.VisibleCommands() {
		fmt.Fprintf(&commands, "\t%s\n", quote(c.Name+":"+c.Usage))
		specs := []string{"--help[show help]"}
		for _, o := range options(c) {
			for _, name := range o.names {
				if strings.Contains(o.usage, "may be repeated") {
					name = "*" + name
				}
				if o.value == "" {
					specs = append(specs, fmt.Sprintf("%s[%s]", name, plain(o.usage)))
					continue
				}
				if strings.Contains(name, "--") {
					name += "="
				}
				specs = append(specs, fmt.Sprintf("%s[%s]:%s:%s", name, plain(o.usage), plain(o.value), zshAction(o)))
			}
		}
		switch names := actions(c); {
		case runsCommand(c):
			specs = append(specs, "(-)1:file:_files", "*:::command:_normal")
		case names != nil:
			specs = append(specs, "1:action:("+strings.Join(names, " ")+")", "*:file:_files")
		default:
			specs = append(specs, "*:file:_files")
		}
		fmt.Fprintf(&cases, "%s)\n\t_arguments", c.Name)
		for _, spec := range specs {
			fmt.Fprintf(&cases, " \\\n\t\t%s", quote(spec))
		}
		cases.WriteString("\n\t;;\n")
	}
	return fmt.Sprintf(zshScript, &commands, &cases)
}

func zshAction(o option) string {
	switch {
	case o.choices != nil:
		return "(" + strings.Join(o.choices, " ") + ")"
	case o.value == "GROUP":
		return "_groups"
	case o.value == "FILE":
		return "_files"
	}
	return " "
}

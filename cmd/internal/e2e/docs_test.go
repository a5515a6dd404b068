package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// blocks returns a page's fenced blocks in one language.
func blocks(t *testing.T, page, language string) (found []string) {
	t.Helper()
	fence := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```$")
	for _, m := range fence.FindAllStringSubmatch(rig.Read(filepath.Join(rig.Checkout(), page)), -1) {
		found = append(found, m[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return found
}

// standInsFor returns a script that makes each ./program that the text names, and
// what those print if they all run, and all under a lease.
func standInsFor(text string) (script string, output []string) {
	script = `cat >stand-in <<-'END'
		#!/bin/sh
		grep -qE '^state (exclusive|shared)' /mnt/leases/jobs/* && echo "leased ${0##*/} ${LEASEFS_TOKEN:--} $*" || echo "UNLEASED $0"
	END
	chmod +x stand-in
	`
	for _, m := range regexp.MustCompile(`\s\./([\w.-]+)(?:\s|$)`).FindAllStringSubmatch(text, -1) {
		if line := "leased " + m[1] + " "; !slices.Contains(output, line) {
			script, output = script+fmt.Sprintf("cp stand-in %s\n", m[1]), append(output, line)
		}
	}
	return script, output
}

// TestReadme runs every sh block, in order, in a throwaway layer over the checkout.
func TestReadme(t *testing.T) {
	t.Parallel()
	script := strings.Join(blocks(t, "README.md", "sh"), "")
	standIns, output := standInsFor(script)
	r := rig.OnMachine(t, `install_leasefs; mkdir upper work /mnt/leases
		truncate -s 64M disk; touch /dev/mapper/shared; mount --bind disk /dev/mapper/shared
		mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" checkout "$1"; cd "$1"; rm -rf leases.img mnt
		# Built as the tests' own binary was, it is in the build cache already.
		if go version -m "$LEASEFS" | grep -q -- -race=true; then export GOFLAGS="$GOFLAGS -race"; fi
		`+standIns+script, rig.Checkout()).Want(0, append(output, "state exclusive\n")...)
	wantEqual(t, "something ran without a lease", strings.Contains(r.Stdout, "UNLEASED"), false)
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	unit := regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(blocks(t, "docs/recipes.md", "ini")[0])[1]
	recipes := strings.Join(blocks(t, "docs/recipes.md", "sh"), "")
	standIns, output := standInsFor(recipes)
	r := rig.OnMachine(t, `install_leasefs
		leasefs mount --create jobs --io-timeout 1 --fence-timeout 2 --log-file log leases.img /mnt/leases
		truncate -s 70M lvmlock; truncate -s 2M ids leases xleases
		mkdir /dev/DOMAIN; ln -s "$PWD"/{ids,leases,xleases} /dev/DOMAIN; ln -s "$PWD/lvmlock" /dev/mapper/vg0-lvmlock
		leasefs direct init -s lvm_vg0:0:lvmlock:0; leasefs direct init -r lvm_vg0:GLLK:lvmlock:65M
		leasefs direct init -s DOMAIN:0:ids:0; leasefs direct init -r DOMAIN:SDM:leases:1M
		`+standIns+`
		cp stand-in /usr/local/bin/server; $1
		`+recipes, unit).
		Want(0, append(output, "leased report.sh - ", "GLLK\n", "SDM\n")...)
	for _, text := range []string{"leased server $", "--token $\n"} {
		wantTokensRise(t, r.Stdout, text)
	}
	wantEqual(t, "something ran without a lease", strings.Contains(r.Stdout, "UNLEASED"), false)
}

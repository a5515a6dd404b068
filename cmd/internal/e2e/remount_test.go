package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// mountLeases begins a script with the mount that the recipes assume, and its command in $mount.
const mountLeases = `install_leasefs
	mount='leasefs mount --create jobs --format '$LEASEFS_TEST_FORMAT' --io-timeout 1 --fence-timeout 2 --log-file log leases.img /mnt/leases'; $mount
	`

func TestLeaderStandsAgainAfterANewMount(t *testing.T) {
	t.Parallel()
	recipes := blocks(t, "docs/recipes.md", "sh")
	recipe := recipes[slices.IndexFunc(recipes, func(r string) bool { return strings.Contains(r, "stand again") })]
	r := rig.OnMachine(t, mountLeases+`cat >server <<-'END'
			#!/bin/sh
			echo "leading with $LEASEFS_TOKEN"; [ -e led ] || { touch led; exec sleep 600; }
		END
		chmod +x server
		sh -c "sleep() { command sleep 0.1; }; $1" 2>said & await test -e led
		leasefs umount --force /mnt/leases
		await grep -q 'is leasefs mounted' said
		$mount; wait $!`, recipe).Want(0)
	wantTokensRise(t, r.Stdout, "leading with $\nleading with $\n")
}

func TestContainerSeesANewMount(t *testing.T) {
	t.Parallel()
	r := rig.OnMachine(t, mountLeases+`cat >entrypoint <<-'END'
			#!/bin/bash -e
			mkdir plain; mount --bind --make-private /media/leases plain
			leasefs run /media/leases/jobs/r printenv LEASEFS_TOKEN; touch began
			until [ -e remounted ]; do sleep 0.02; done
			leasefs run /media/leases/jobs/r printenv LEASEFS_TOKEN
			leasefs run plain/jobs/r true || echo "the mountpoint itself gives $?"
		END
		chmod +x entrypoint
		bash -ec "$1" & await test -e began
		leasefs umount /mnt/leases; $mount; touch remounted; wait $!`, blocks(t, "docs/recipes.md", "bash")[0]).
		Want(0)
	wantTokensRise(t, r.Stdout, "$\n$\nthe mountpoint itself gives 74\n")
}

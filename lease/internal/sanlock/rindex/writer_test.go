package rindex

import (
	"testing"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func TestNoChangeToTheHeadersSectorLowersTheLedger(t *testing.T) {
	g := ondisk.Geometry{SectorSize: ondisk.MinSector, Align: ondisk.MiB}
	sector := g.NewSector()
	ondisk.Ledger{Lver: 9, Used: 5, LastDeleted: 4}.Encode(sector)
	w := Layout{Storage: Storage{Geometry: g}}.inMemory(sector)
	for _, err := range []error{
		w.SetHeader(ondisk.NewIndexHeader(g, "ls", 0)),
		w.setMagic(closedMagic),
		w.RaiseLedger(func([]byte) (ondisk.Ledger, error) { return ondisk.Ledger{Lver: 8, Used: 2, LastDeleted: 1}, nil }),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := ondisk.DecodeLedger(sector); got != (ondisk.Ledger{Lver: 9, Used: 5, LastDeleted: 1}) {
		t.Errorf("the ledger is %+v", got)
	}
}

package lease

import (
	"errors"
	"fmt"
	"strings"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
)

// usable returns why r cannot be read or locked. It does I/O only for a name
// that was seen twice, and for an area that is new to it.
func (ls *Lockspace) usable(r Resource) error {
	if err := ls.checkName(r); err != nil {
		return err
	}
	// After other trouble the ballot asks again, but storage that hangs is waited for only once.
	if err := ls.checkWhole(r, wholeMemory); diskset.Refused(err) || errors.Is(err, blockio.ErrTimeout) {
		return err
	}
	return nil
}

// checkName fails unless r is the one resource of its name here.
func (ls *Lockspace) checkName(r Resource) error {
	if r == (Resource{}) {
		return fmt.Errorf("%w: the zero Resource", ErrInvalid)
	}
	// Through two devices for one file, a host would run two ballots in one dblock.
	if dev := r.place().Device; dev != ls.storage.Device && (ls.owner == nil || !ls.owner.files.Owns(dev)) {
		return fmt.Errorf("%w: resource %q was found through another Lockspace", ErrInvalid, r.name)
	}
	if given, ok := ls.names.given[r.name]; ok && given != r && given.includes(r) {
		return fmt.Errorf("%w: %q is on several disks", ErrNotFound, r.name)
	}
	if err := ls.names.rivalry(); err != nil {
		return err
	}
	claims := ls.claims(r.name)
	if len(claims) < 2 {
		return nil
	}
	// A scan may have come upon a given disk before that was opened.
	for _, d := range claims[0].copies() {
		if late, ok := d.Device.(*files.Late); ok {
			_, _ = late.Open(ls.info.IOTimeout) // if it cannot be, the other claim is not that disk
		}
	}
	// And it is no snapshot: it sees a name twice if that moves meanwhile.
	claims, err := ls.standing(ls.claims(r.name))
	if err != nil || len(claims) < 2 {
		return err
	}
	places := make([]quorum.Disk, len(claims))
	for i, claim := range claims {
		places[i] = claim.place()
	}
	return ambiguity("resource", r.name, places)
}

func ambiguity(what, name string, places []quorum.Disk) error {
	const mostNamed = 4
	var where []string
	for _, d := range places[:min(len(places), mostNamed)] {
		where = append(where, describe(d))
	}
	if len(places) > mostNamed {
		where = append(where, "others")
	}
	return fmt.Errorf("%w: %d areas claim to be %s %q, and hosts might not choose the same one: %s",
		ErrDamaged, len(places), what, name, strings.Join(where, " and "))
}

func describe(d quorum.Disk) string {
	if file, ok := d.Device.(interface{ Path() string }); ok {
		return fmt.Sprintf("%s at offset %d", file.Path(), d.Offset)
	}
	return fmt.Sprintf("offset %d", d.Offset)
}

package sanlock

import (
	"errors"
	"fmt"
	"strings"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
)

// usable returns why r cannot be read or locked. It does I/O only for a name
// that was seen twice, and for an area that is new to it.
func (ls *Lockspace) usable(r grant.Resource) error {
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
func (ls *Lockspace) checkName(r grant.Resource) error {
	if r == (grant.Resource{}) {
		return fmt.Errorf("%w: the zero Resource", errs.ErrInvalid)
	}
	// Through two devices for one file, a host would run two ballots in one dblock.
	if dev := r.Place().Device; dev != ls.storage.Device && ls.names.given[r.Name] != r && (ls.around == nil || !ls.around.Owns(dev)) {
		return fmt.Errorf("%w: resource %q was found through another Lockspace", errs.ErrInvalid, r.Name)
	}
	if given, ok := ls.names.given[r.Name]; ok && given != r && includes(given, r.Place()) {
		return fmt.Errorf("%w: %q is on several disks", errs.ErrNotFound, r.Name)
	}
	if err := ls.names.rivalry(); err != nil {
		return err
	}
	claims := ls.claims(r.Name)
	if len(claims) < 2 {
		return nil
	}
	// A scan may have come upon a given disk before that was opened.
	for _, d := range claims[0].Copies() {
		if late, ok := d.Device.(*files.Late); ok {
			_, _ = late.Open(ls.info.IOTimeout) // if it cannot be, the other claim is not that disk
		}
	}
	// And it is no snapshot: it sees a name twice if that moves meanwhile.
	claims, err := ls.standing(ls.claims(r.Name))
	if err != nil || len(claims) < 2 {
		return err
	}
	places := make([]quorum.Disk, len(claims))
	for i, claim := range claims {
		places[i] = claim.Place()
	}
	return Ambiguity("resource", r.Name, places)
}

// Ambiguity is the error for a name that several areas claim.
func Ambiguity(what, name string, places []quorum.Disk) error {
	const mostNamed = 4
	var where []string
	for _, d := range places[:min(len(places), mostNamed)] {
		where = append(where, d.String())
	}
	if len(places) > mostNamed {
		where = append(where, "others")
	}
	return fmt.Errorf("%w: %d areas claim to be %s %q, and hosts might not choose the same one: %s",
		errs.ErrDamaged, len(places), what, name, strings.Join(where, " and "))
}

// replaced reports whether r has gone, and another resource has its name. A holder
// may remove r's file, but its lease excludes nobody from a new one.
func (ls *Lockspace) replaced(r grant.Resource) bool {
	if ls.names.given[r.Name] == r && !r.Replicated() && r.Place().Device != ls.storage.Device {
		// Nothing looks for such a resource anywhere else.
		return errors.Is(files.BeginCheckReplaced(r.Place().Device, ls.info.IOTimeout)(), files.ErrReplaced)
	}
	if has, err := ls.has(r); has || err != nil {
		return false
	}
	successor, err := ls.Lookup(r.Name)
	return err == nil && successor != r
}

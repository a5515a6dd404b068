package sanlock

import (
	"context"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Surround tells a lockspace what storage it is part of. Only the first call counts.
func (ls *Lockspace) Surround(around Surroundings, given map[string]grant.Resource) {
	if ls.around == nil {
		ls.around, ls.names.rescan = around, around.Rescan
		ls.Give(given)
	}
}

// Give sets the resources that the caller has placed, by name, before any use.
func (ls *Lockspace) Give(given map[string]grant.Resource) { ls.names.given = given }

// StandIn returns a lockspace whose area cannot be had. guess sizes a first read.
func StandIn(info format.Info, guess ondisk.Geometry, o format.Options) *Lockspace {
	ls := &Lockspace{env: env.Real{}, lanes: quorum.Lanes{Env: env.Real{}}, options: o, info: info}
	ls.storage.Geometry = guess
	ls.space = slots.Missing(ls.env, ls.storage.Geometry, fmt.Errorf("lockspace %q cannot be read", info.Name))
	return ls
}

// StandInFor returns why the area cannot be had, or nil if it has been opened.
func (ls *Lockspace) StandInFor() error {
	if ls.storage.Device != nil {
		return nil
	}
	return ls.info.Problem
}

// Is reports whether a scan has found this very lockspace. A host must not go over
// to one that was formatted under it, so only a reader minds the UUID.
func (ls *Lockspace) Is(a rindex.Area) bool {
	same := a.UUID == ls.settings.UUID || !ls.options.ReadOnly
	return same && a.Kind == rindex.LockspaceArea && a.Lockspace == ls.info.Name && a.Geometry == ls.storage.Geometry
}

// OpenDistantIndex opens an index that does not follow its lockspace, unless it has one.
func (ls *Lockspace) OpenDistantIndex(at quorum.Disk) (err error) {
	if ls.index != nil {
		return nil
	}
	storage := ls.storage
	storage.Device = at.Device
	if ls.index, err = rindex.Open(storage, at.Offset); ls.index != nil {
		ls.index.Guest, ls.BadIndex = true, nil
	} else if errs.IsFlaw(err) {
		ls.BadIndex, err = err, nil
	}
	return err
}

// checkNothingUnread refuses a creation while the name may belong to a resource
// in storage that has never been read. A lockspace that leasefs made is taken to
// have none outside its index, so that one bad file does not stop all the others.
func (ls *Lockspace) checkNothingUnread() error {
	ls.names.mu.Lock()
	scattered := len(ls.names.found) > 0
	ls.names.mu.Unlock()
	if ls.around == nil || ls.ours() && !scattered {
		return nil
	}
	if err := ls.around.Unread(); err != nil {
		return fmt.Errorf("it may exist in storage that has not been read: %v", err)
	}
	return nil
}

func (ls *Lockspace) scanner(dev blockio.Device) rindex.Scanner {
	return rindex.Scanner{Device: dev, Timeout: ls.info.IOTimeout}
}

// scanOwnDevice is the rescan of a lockspace that was opened by itself.
func (ls *Lockspace) scanOwnDevice() error {
	areas, err := ls.scanner(ls.storage.Device).Scan(context.Background(), nil)
	if err != nil {
		return err
	}
	var found []grant.Resource
	for _, a := range rindex.Shown(areas) {
		if a.Kind == rindex.ResourceArea && a.Lockspace == ls.info.Name {
			found = append(found, grant.NewResource(a.Name, quorum.Disk{Device: ls.storage.Device, Offset: a.Offset}))
		}
	}
	ls.SetFound(found, nil)
	return nil
}

// givenOffsets returns where given resources begin and end on the index's device.
// One that is not aligned lies in two areas.
func (ls *Lockspace) givenOffsets() (offsets []int64) {
	for _, r := range ls.names.given {
		for _, d := range r.Copies() {
			if includes(r, quorum.Disk{Device: ls.index.Device, Offset: d.Offset}) {
				offsets = append(offsets, d.Offset, d.Offset+ls.info.Align-1)
			}
		}
	}
	return offsets
}

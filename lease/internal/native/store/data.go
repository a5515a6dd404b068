package store

import (
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

var errNoData = fmt.Errorf("%w: no disk has the data of its record", errs.ErrDamaged)

// Data returns that of a block's record, which its writer must not have replaced.
func (s *Set) Data(a layout.Area, b Block) ([]byte, error) {
	if data, ok := s.dataFromMost(a, b); ok {
		return data, nil
	}
	err := errNoData
	for _, d := range s.Config().Members {
		if data, failed := d.data(a, b.Slot, b.Record.Data); data != nil {
			return data, nil
		} else if failed != nil && d.ID != 0 && d.Ruin() == nil {
			err = failed
		}
	}
	return nil, err
}

func (s *Set) dataFromMost(a layout.Area, b Block) ([]byte, bool) {
	data, _ := s.Buffer(a, b.Slot, b.Record.Data) // the caller looks further
	return data, len(data) == b.Record.Size
}

// Buffer returns nil if a majority has something else there. It waits for no slow disk: if
// a majority was given the data, any majority has it, unless that copy is damaged.
func (s *Set) Buffer(a layout.Area, slot int, want layout.Data) ([]byte, error) {
	if want.Size == 0 {
		return nil, nil
	}
	copies, err := Run(s, s.Config(), Unordered, func(d *Disk) ([]byte, error) { return d.data(a, slot, want) })
	if i := slices.IndexFunc(copies, func(data []byte) bool { return data != nil }); i >= 0 {
		return copies[i], nil
	}
	return nil, err
}

// data returns nil if the buffer has something else.
func (d *Disk) data(a layout.Area, slot int, want layout.Data) ([]byte, error) {
	s := d.set
	if want.Size > s.DataSize(a) {
		return nil, nil
	}
	data := make([]byte, s.Whole(want.Size))
	if err := d.Read(data, s.DataAt(a, slot, want.Buffer), s.Timeout); err != nil || layout.Sum(data[:want.Size]) != want.Sum {
		return nil, err
	}
	return data[:want.Size], nil
}

// Read returns an area with the data of its highest record.
func (s *Set) Read(a layout.Area) (View, []byte, error) {
	v, err := s.Scan(a)
	if err != nil {
		return v, nil, err
	}
	return s.WithData(v)
}

// WithData scans again for as long as commits overtake it.
func (s *Set) WithData(v View) (View, []byte, error) {
	for {
		if data, ok := s.dataFromMost(v.Area, v.Top()); ok {
			return v, data, nil
		}
		again, err := s.Scan(v.Area)
		if err != nil {
			return v, nil, err
		} else if again.Record() == v.Record() {
			data, err := s.Data(v.Area, v.Top())
			return v, data, err
		}
		v = again
	}
}

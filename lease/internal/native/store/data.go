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
	if data, ok := s.DataFromMost(a, b); ok {
		return data, nil
	}
	err := errNoData
	for _, d := range s.Config().Members {
		if data, failed := d.data(a, b); data != nil {
			return data, nil
		} else if failed != nil && d.ID != 0 && d.Ruin() == nil {
			err = failed
		}
	}
	return nil, err
}

// DataFromMost waits for no slow disk. A majority was given the data, so any majority
// has it, unless that copy is damaged.
func (s *Set) DataFromMost(a layout.Area, b Block) ([]byte, bool) {
	if b.Record.Size == 0 {
		return nil, true
	}
	copies, _ := Run(s, s.Config(), Unordered, func(d *Disk) ([]byte, error) { return d.data(a, b) })
	i := slices.IndexFunc(copies, func(data []byte) bool { return data != nil })
	if i < 0 {
		return nil, false
	}
	return copies[i], true
}

// data returns nil if the buffer has something else.
func (d *Disk) data(a layout.Area, b Block) ([]byte, error) {
	s, r := d.set, b.Record
	if r.Size > s.DataSize(a) {
		return nil, nil
	}
	data := make([]byte, s.Whole(r.Size))
	if err := d.Read(data, s.DataAt(a, b.Slot, r.Buffer), s.Timeout); err != nil || layout.Sum(data[:r.Size]) != r.Sum {
		return nil, err
	}
	return data[:r.Size], nil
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
		if data, ok := s.DataFromMost(v.Area, v.Top()); ok {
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

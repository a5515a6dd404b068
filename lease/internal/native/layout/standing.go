package layout

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

const (
	// MaxLimit is the most holders that can be counted.
	MaxLimit = 255
	// PinRoom is the bytes that a resource has for its pins: at least five of them.
	PinRoom = 1024
)

// Standing is what a resource's record has beside its data.
type Standing struct {
	// Pins is how many come before the value in the data. Limit is as in a Block, or 0 for a sole pin.
	Pins, Limit int
	Run         Run
	Touched     int64 // nanoseconds since 1970, or 0
}

func (s *Standing) fields(c *codec) {
	number(c, 1, &s.Pins)
	number(c, 1, &s.Limit)
	s.Run.Began.fields(c)
	s.Run.Until.fields(c)
	c.flag(&s.Run.Succeeded)
	number(c, 8, &s.Touched)
}

// Run is the last of a job that runs once in each period.
type Run struct {
	Began     Time
	Until     Time // the end of the period that it counts for
	Succeeded bool
}

// Pin is a hold that has no process, and outlasts its host's generation.
type Pin struct {
	// Machine and Name tell whose it is.
	Machine uint64
	Name    string
	HostID  int
	Ballot  uint64
	Began   Time
	Note    string
}

func (p *Pin) fields(c *codec) {
	number(c, 8, &p.Machine)
	c.text(MaxShortName, &p.Name)
	number(c, 2, &p.HostID)
	number(c, 7, &p.Ballot)
	p.Began.fields(c)
	c.text(MaxNote, &p.Note)
}

// Contents are the data of a resource.
type Contents struct {
	Pins  []Pin
	Value []byte
}

// Encode takes pins of any number, and a value of any size.
func (v Contents) Encode() []byte {
	return append(encodeData(func(c *codec) {
		for i := range v.Pins {
			v.Pins[i].fields(c)
		}
	}), v.Value...)
}

// DecodeContents takes the data of a record with so many pins.
func DecodeContents(data []byte, pins int) (v Contents, err error) {
	c := &codec{bytes: data}
	for range pins {
		var p Pin
		p.fields(c)
		v.Pins = append(v.Pins, p)
	}
	if v.Value = c.bytes; c.bad {
		return Contents{}, fmt.Errorf("%w: a pin has a field out of range", errs.ErrDamaged)
	}
	return v, nil
}

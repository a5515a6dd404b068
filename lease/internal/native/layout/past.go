package layout

import "time"

// Time is milliseconds since 1970 by the writer's clock, or 0 if it is not known.
type Time int64

// TimeOf makes do with the nearest that fits.
func TimeOf(t time.Time) Time { return Time(min(max(t.UnixMilli(), 1), 1<<47)) }

// Time returns the zero time for 0.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(t))
}

func (t *Time) fields(c *codec) { number(c, 6, t) }

// Outcome is how a hold has ended: an exit status up to 255, or one of these.
type Outcome int

const (
	Released Outcome = 256 + iota
	Lost
	Unpinned
)

// Past is a hold that has ended.
type Past struct {
	// Ballot orders the holds, and is the token of one that is Exclusive.
	Ballot        uint64
	Exclusive     bool
	Began, Ended  Time
	Outcome       Outcome
	Name, Command string
}

// maxPast is more than ever fit. Two always do, if they are the host's own.
const maxPast = 16

// fields spares the room of a name that is the usual one.
func (p *Past) fields(c *codec, usual string) {
	number(c, 7, &p.Ballot)
	c.flag(&p.Exclusive)
	p.Began.fields(c)
	p.Ended.fields(c)
	number(c, 2, &p.Outcome)
	c.text(MaxCommand, &p.Command)
	name := p.Name
	if name == usual {
		name = ""
	}
	if c.text(MaxShortName, &name); !c.writing && name == "" {
		p.Name = usual
	} else if !c.writing {
		p.Name = name
	}
	c.need(p.Outcome <= Unpinned)
}

// Bytes that a block, its Remade and a Past take, besides their texts.
const blockSize, remadeSize, pastSize = 182, 8, 24

// Trim drops the oldest holds until the block fits its sector.
func (b *Block) Trim() {
	room := checksumAt - headerSize - blockSize - len(b.Command) - len(b.Note) - len(b.Name)
	if b.Remade != 0 {
		room -= remadeSize
	}
	for i, p := range b.Past {
		if room -= pastSize + len(p.Command); p.Name != b.Name {
			room -= len(p.Name)
		}
		if room < 0 {
			b.Past = b.Past[:i]
			return
		}
	}
}

package direct

import (
	"cmp"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func (c *call) lookup() error {
	name, offset, err := parseEntry(c.values["-e"])
	if err != nil {
		return err
	}
	x, err := c.openIndex(blockio.ReadOnly)
	if err != nil {
		return err
	}
	i, err := x.lookup(name, offset)
	if err == nil {
		fmt.Fprintf(&c.result, "name %s offset %d\n", cmp.Or(ondisk.Printable(x.Entry(i).Name), "-"), x.AreaOf(i))
	}
	return err
}

// lookup finds the entry with that name, offset or both. With neither, it finds a free one.
func (x *index) lookup(name string, offset int64) (int, error) {
	switch {
	case offset != 0:
		i, err := x.at(offset)
		if err == nil && name != "" && x.Entry(i).Name != name {
			err = wrongName(offset, x.Entry(i).Name, name)
		}
		return i, err
	case name != "":
		if i, found := x.named(name); found {
			return i, nil
		}
		return 0, codedf(codeNotFound, "the index has no entry named %q", name)
	}
	if i, found := x.find(func(e ondisk.Entry) bool { return e == ondisk.Entry{} }); found {
		return i, nil
	}
	return 0, codedf(codeNotFound, "all %d entries of the index are in use", x.Entries)
}

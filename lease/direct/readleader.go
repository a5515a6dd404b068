package direct

import (
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// readLeader prints the record as read even if it is bad, and zeros if there is none.
func (c *call) readLeader() error {
	leader, err := c.checkedLeader()
	c.show(leader)
	return err
}

func (c *call) checkedLeader() (ondisk.Leader, error) {
	onLockspace, err := c.onLockspace()
	if err != nil {
		return ondisk.Leader{}, err
	}
	if onLockspace {
		ls, err := c.openSlot(blockio.ReadOnly)
		if err != nil {
			return ondisk.Leader{}, err
		}
		slot, err := ls.slot(ls.hostID)
		return slot.Leader, err
	}
	r, err := c.openResource(blockio.ReadOnly)
	if err != nil {
		return ondisk.Leader{}, err
	}
	leader, err := r.agreedLeader()
	if err != nil {
		return leader, err
	}
	return leader, describe(leader.CheckResource(r.Lockspace, r.Name))
}

// fields lists a record under the labels that go with -s or with -r.
func (c *call) fields(l ondisk.Leader) []ondisk.Field {
	if c.values["-s"] != "" {
		return l.SlotFields()
	}
	return l.ResourceFields()
}

func (c *call) show(l ondisk.Leader) {
	for _, f := range c.fields(l) {
		fmt.Fprintln(&c.result, f.Label, ondisk.Printable(f.Value))
	}
}

package direct

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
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

// maxFieldsFile is far more than a record's lines, and far less than a disk named by mistake.
const maxFieldsFile = 64 << 10

// writeLeader changes the fields that the -F file names, in a record that may be damaged.
func (c *call) writeLeader() error {
	onLockspace, err := c.onLockspace()
	if err != nil {
		return err
	}
	changes, err := c.readChanges()
	if err != nil {
		return err
	}
	if onLockspace {
		return c.writeSlot(changes)
	}
	r, err := c.openResource(blockio.ReadWrite)
	if err != nil {
		return err
	}
	old, err := r.agreedLeader()
	if err != nil {
		return err
	}
	return c.rewrite(old, changes, r.disks...)
}

func (c *call) writeSlot(changes []ondisk.Field) error {
	ls, err := c.openSlot(blockio.ReadWrite)
	if errors.Is(err, errNoLockspace) {
		// The first slot may be the one to repair.
		given, _ := changed(ondisk.Leader{}, changes)
		if ls.sectorSize = int(given.SectorSize); !isSectorSize(given.SectorSize) {
			return fmt.Errorf("%w: %w, and -F gives no sector_size", errs.ErrInvalid, err)
		}
	} else if err != nil {
		return err
	}
	slot := ls.disk
	slot.Offset = ls.slotOffset(ls.hostID)
	old, err := leaderAt(slot.file, slot.Offset)
	if err != nil {
		return err
	}
	l, err := changed(old, changes)
	if err != nil {
		return err
	}
	slots := maxHostID
	if g, err := l.Geometry(); err == nil {
		slots = g.MaxHosts()
	}
	if ls.hostID > uint64(slots) {
		return fmt.Errorf("%w: host ID %d; the lockspace has %d slots", errs.ErrInvalid, ls.hostID, slots)
	}
	return c.rewrite(old, changes, slot)
}

// rewrite writes the changed record to every disk, or refuses before the first.
func (c *call) rewrite(old ondisk.Leader, changes []ondisk.Field, disks ...disk) error {
	l, err := changed(old, changes)
	if err != nil {
		return err
	}
	if !isSectorSize(l.SectorSize) {
		return fmt.Errorf("%w: sector_size is %d; use 512 or 4096", errs.ErrInvalid, l.SectorSize)
	}
	sectors := make([][]byte, len(disks))
	for i, d := range disks {
		if d.err != nil {
			return d.err
		}
		if sectors[i], err = l.Sector(d.file.SectorSize()); err != nil {
			return err
		}
		if err := checkOverwrite(d.file, d.Offset); err != nil {
			return err
		}
	}
	if err := checkKnown(sectors[0]); err != nil {
		return fmt.Errorf("the new record would be %w", err)
	}
	l = ondisk.DecodeLeader(sectors[0])
	fmt.Fprintf(c.out, "use new generated checksum %x\n", l.Checksum)
	for i, d := range disks {
		if err := d.file.Write(sectors[i], d.Offset, ioTimeout); err != nil {
			return err
		}
	}
	c.show(l)
	return nil
}

func changed(l ondisk.Leader, changes []ondisk.Field) (ondisk.Leader, error) {
	if !l.Intact() {
		l.ClearUnused()
	}
	for _, f := range changes {
		if err := l.Set(f); err != nil {
			return l, err
		}
	}
	return l, nil
}

func (c *call) readChanges() ([]ondisk.Field, error) {
	path := c.values["-F"]
	if path == "" {
		return nil, fmt.Errorf("%w: give -F and a file of lines as read_leader prints them", errs.ErrInvalid)
	}
	// A device is not opened: that may arm a watchdog.
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeDevice != 0 {
		return nil, fmt.Errorf("%w: -F is %s, a device; use a file or a pipe", errs.ErrInvalid, path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, announced{fmt.Sprintf("open error %d %s", -code(err), path), err}
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFieldsFile+1))
	if err == nil && len(text) > maxFieldsFile {
		err = fmt.Errorf("%w: %s is over %d bytes", errs.ErrTooLong, path, maxFieldsFile)
	}
	if err != nil {
		return nil, err
	}
	return c.parseChanges(string(text)), nil
}

// parseChanges picks the lines that name a field, and reports the others as sanlock does.
func (c *call) parseChanges(text string) (changes []ondisk.Field) {
	known := c.fields(ondisk.Leader{})
	for line := range strings.Lines(text) {
		body, words := strings.TrimSuffix(line, "\n"), strings.Fields(line)
		switch {
		case len(words) < 2:
			fmt.Fprintf(c.out, "ignore line: \"%s%s\"\n", ondisk.Printable(body), line[len(body):])
		case !slices.ContainsFunc(known, func(f ondisk.Field) bool { return f.Label == words[0] }):
			fmt.Fprintf(c.out, "ignore field: \"%s\"\n", ondisk.Printable(words[0]))
		default:
			_, value, _ := strings.Cut(body, words[0])
			changes = append(changes, ondisk.Field{Label: words[0], Value: ondisk.FromPrintable(strings.TrimSpace(value))})
		}
	}
	return changes
}

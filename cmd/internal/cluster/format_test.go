package cluster

import "fmt"

// These place a format's records, in a lockspace that has formatOptions.

func isNative() bool { return *formatName == "native" }

func (s storage) formatOptions() string {
	if isNative() {
		return fmt.Sprint("--format native --resources 8 --hosts 8 --io-timeout ", *ioTimeout)
	} else if s.area > mib {
		return fmt.Sprint("--format sanlock --hosts 8 --io-timeout ", 2**ioTimeout) // the whole index is one read
	}
	return fmt.Sprint("--format sanlock --hosts 8 --io-timeout ", *ioTimeout)
}

// write picks one of a host's: the first to any of some sectors, after so many others there.
type write struct {
	offsets []int64
	after   int
}

// naming is the write that gives the first resource its name.
func (s storage) naming() write {
	if isNative() {
		return write{s.blocks(2), 2} // the bucket's record, after the claim and the mark
	}
	return write{offsets: []int64{s.area + s.sector}}
}

// valuing is the write by which the first resource's holder changes its value.
func (s storage) valuing() write {
	if isNative() {
		return write{s.blocks(3), 1} // the record, after the mark
	}
	return write{offsets: []int64{3*s.area + 2002*s.sector}}
}

// blocks returns each slot's offset in a native area.
func (s storage) blocks(area int64) (offsets []int64) {
	const slots, page = 8 + 8, 4096
	first := ((1+3*slots)*s.sector + page - 1) / page * page
	for slot := range int64(slots) {
		offsets = append(offsets, first+(area*slots+slot)*s.sector)
	}
	return offsets
}

package convert

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// slowSource has the converters of the marks that it was given.
type slowSource struct {
	source
	read, write time.Duration
	marks       []uint64
}

func (*slowSource) joinTime() time.Duration { return 2 * time.Second }

func (s *slowSource) checkUnchanged() error {
	time.Sleep(s.read)
	return nil
}

func (s *slowSource) mark(_ layout.Stage, c layout.Conversion) error {
	time.Sleep(s.write)
	s.marks = append(s.marks, c.Converter)
	return nil
}

func TestAMarkCountsOnlyIfAnotherConvertCannotHaveFinishedMeanwhile(t *testing.T) {
	for _, tc := range []struct {
		read, write time.Duration
		marks       []uint64
		err         error
	}{
		{time.Second, 999 * time.Millisecond, []uint64{7}, nil},
		{1001 * time.Millisecond, 0, nil, blockio.ErrTimeout},
		{time.Second, time.Second, []uint64{7, 0}, errOverrun},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &slowSource{read: tc.read, write: tc.write}
			if err := claim(s, layout.Conversion{Converter: 7}); !errors.Is(err, tc.err) || !slices.Equal(s.marks, tc.marks) {
				t.Errorf("%+v: got %v, and marks %v", tc, err, s.marks)
			}
		})
	}
}

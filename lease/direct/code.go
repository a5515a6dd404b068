package direct

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// sanlock's result codes, besides negated errnos and those of ondisk.Flaw.
const (
	codeFailed         = -1
	codeTimeout        = -202
	codeBlockDamaged   = -214
	codeNoMajority     = -220
	codeCopiesDiffer   = -222
	codeWrongLver      = -240
	codeOwnerUnchecked = -241
	codeOwnerLives     = -243
	codeLeaderChanged  = -250
	codeWrongOwner     = -251
	codeSlotNotOurs    = -260
	codeHostIDBusy     = -262
	codeIndexMagic     = -274
	codeIndexVersion   = -275
	codeIndexLockspace = -276
	codeIndexOffset    = -277
	codeIndexName      = -278

	codeNotFound = -int(syscall.ENOENT)
	codeShared   = -int(syscall.EAGAIN)
	codeBusy     = -int(syscall.EBUSY)
	codeExists   = -int(syscall.EEXIST)
	codeNoDevice = -int(syscall.ENODEV)
	codeInvalid  = -int(syscall.EINVAL)
	codePastEnd  = -int(syscall.EMSGSIZE)
)

// coded is an error for which sanlock has a code of its own choosing.
type coded struct {
	code int
	error
}

func codedf(code int, format string, args ...any) error {
	return coded{code, fmt.Errorf(format, args...)}
}

// announced is an error for which sanlock prints a text instead of a code.
type announced struct {
	text string
	error
}

func code(err error) int {
	if c, ok := errors.AsType[coded](err); ok {
		return c.code
	}
	if flaw, ok := errors.AsType[*ondisk.Flaw](err); ok {
		return flaw.Code
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return -int(errno)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrTooLong):
		return codeInvalid
	case errors.Is(err, blockio.ErrPastEnd):
		return codePastEnd
	case errors.Is(err, blockio.ErrTimeout):
		return codeTimeout
	}
	return codeFailed
}

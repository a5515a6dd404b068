// Package errs holds the kinds of error that the engine's packages share.
// Package lease exports and documents them.
package errs

import "errors"

var (
	Invalid      = errors.New("invalid value")
	TooLong      = errors.New("too long")
	Damaged      = errors.New("damaged")
	Unsupported  = errors.New("unsupported")
	NotLockspace = errors.New("not a lockspace")
	Refused      = errors.New("refusing to overwrite")
	NoHostID     = errors.New("cannot join")
	NotFound     = errors.New("no such resource")
	NoIndex      = errors.New("the lockspace has no resource index")
	Full         = errors.New("no room for another resource")
	NotJoined    = errors.New("this host is out of the lockspace")
)

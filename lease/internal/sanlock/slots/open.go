package slots

import "time"

// The T of a lockspace that names none, and the longest.
const (
	DefaultIOTimeout = 10 * time.Second
	MaxIOTimeout     = 255 * time.Second
)

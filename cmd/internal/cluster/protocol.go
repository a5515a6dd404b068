package cluster

// Request is a line of JSON to a guest's agent. It has one field besides Job.
type Request struct {
	Job    int
	Script string `json:",omitempty"` // starts the job, in bash
	Input  string `json:",omitempty"`
	Kill   bool   `json:",omitempty"`
}

// Event is a line of JSON from an agent. Its first, of job 0, says that it is ready.
type Event struct {
	Job    int
	Line   string `json:",omitempty"` // of standard output or error
	Ended  bool   `json:",omitempty"`
	Status int    `json:",omitempty"` // as a shell gives it
}

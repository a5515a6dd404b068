// Package commands has a file for each command of leasefs: its flags, its help and
// what it prints. mount is larger, and has a folder.
package commands

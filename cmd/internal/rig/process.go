package rig

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

func atoi(text string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(text))
	return n
}

// statFields returns the fields after the command: state, parent and so on.
func statFields(pid int) []string {
	stat := Read(procPath(pid, "stat"))
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

// Alive reports whether a process exists and has not exited.
func Alive(pid int) bool {
	fields := statFields(pid)
	return len(fields) > 0 && fields[0] != "Z"
}

// Children returns the living children of a process.
func Children(parent int) []int {
	var children []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid := atoi(entry.Name())
		if fields := statFields(pid); len(fields) > 1 && atoi(fields[1]) == parent && fields[0] != "Z" {
			children = append(children, pid)
		}
	}
	return children
}

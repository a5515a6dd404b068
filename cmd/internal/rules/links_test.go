package rules

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```.*?^```$")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	link        = regexp.MustCompile(`\]\(([^)]+)\)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// prose returns a page without its code blocks, where a comment looks like a heading.
func prose(page string) (string, error) {
	text, err := os.ReadFile(page)
	return fencedBlock.ReplaceAllString(string(text), ""), err
}

// resolves reports whether a link from a page leads to a file, and to its heading if it names one.
func resolves(page, target string) bool {
	file, anchor, _ := strings.Cut(target, "#")
	if file != "" {
		page = filepath.Join(filepath.Dir(page), file)
	}
	text, err := prose(page)
	for _, m := range heading.FindAllStringSubmatch(text, -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return err == nil && anchor == ""
}

func TestLinksResolve(t *testing.T) {
	readme := filepath.Join(root, "README.md")
	pages := []string{readme}
	err := filepath.WalkDir(filepath.Join(root, "docs"), func(name string, _ os.DirEntry, err error) error {
		if strings.HasSuffix(name, ".md") {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for _, page := range pages {
		text, err := prose(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			if checked++; !strings.Contains(m[1], "://") && !resolves(page, m[1]) {
				t.Errorf("%s links to %s, which is not there", page, m[1])
			}
		}
	}
	if checked < len(pages) || resolves(readme, "#nowhere") || resolves(readme, "nowhere.md") {
		t.Errorf("the test catches nothing, in %d links", checked)
	}
}

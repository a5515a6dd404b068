package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// scrape returns the samples as Prometheus parses them, by name and any label but
// the lockspace's, which must be as given. A histogram has its count.
func scrape(t *testing.T, network, address, lockspace string) map[string]float64 {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) }}}
	reply, err := client.Get("http://localhost/metrics")
	rig.Must(t, err)
	defer reply.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	rig.Must(t, err)
	samples := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			wantEqual(t, "the lockspace label", m.Label[0].GetValue(), lockspace)
			key := name
			for _, l := range m.Label[1:] {
				key += " " + l.GetValue()
			}
			samples[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return samples
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "promtool")
	rules, cases := filepath.Join(rig.Checkout(), "docs/alerts.yml"), "testdata/alerts_test.yml"
	rig.Run(t, "promtool", "check", "rules", "--lint-fatal", rules)
	rig.Run(t, "promtool", "test", "rules", cases)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rig.Read(rules), -1) {
		wantEqual(t, alert[1]+" has cases", strings.Contains(rig.Read(cases), "alertname: "+alert[1]+"\n"), true)
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedProgram(t, "promtool")
	storage := filepath.Join(rig.Dir(t), "leases.img")
	rig.InitNamed(t, storage, oddName)
	path := rig.NewFaultyPath(t, storage)
	h := rig.Mount(t, path.Path, "--metrics", "127.0.0.1:0")
	h.AwaitLog("mounted")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(h.Stderr())[1]
	var samples map[string]float64
	await := func(key string, holds func(float64) bool) {
		rig.Eventually(t, key, func() bool {
			time.Sleep(50 * time.Millisecond)
			samples = scrape(t, "tcp", address, shownName)
			return holds(samples[key])
		})
	}
	positive := func(v float64) bool { return v > 0 }

	file := filepath.Join(h.Mountpoint, oddName, "db")
	holder := rig.Start(t, `exec 9>"$1" || exit; echo held; exec sleep 600`, file).AwaitOutput("held")
	rig.Start(t, `flock -n "$1" true`, file).Want(1)
	waiter := rig.Start(t, `flock -s "$1" true`, file)
	await("leasefs_waiters", positive)
	wantEqual(t, "holds", samples["leasefs_holds"], 1)
	holder.Signal(syscall.SIGKILL)
	waiter.Want(0)
	await("leasefs_renewal_seconds", positive)
	for key, want := range map[string]float64{
		"leasefs_grants_total exclusive": 1, "leasefs_grants_total shared": 1, "leasefs_acquire_failures_total held": 1, "leasefs_acquire_seconds": 1,
		"leasefs_wait_seconds": 1, "leasefs_waiters": 0, "leasefs_hosts live": 1, "leasefs_lockspace_state joined": 1,
	} {
		wantEqual(t, key, samples[key], want)
	}

	manual, exposed := rig.Read("../../../docs/operations.md"), map[string]bool{}
	for key := range samples {
		name, _, _ := strings.Cut(key, " ")
		exposed[name] = true
		wantEqual(t, "the manual has "+name, strings.Contains(manual, "`"+name+"`"), true)
	}
	used := regexp.MustCompile(`\b(leasefs_\w+?)(?:_sum|_count|_bucket)?\b(?:\{\w+=~?"([^"]*)"\})?`).FindAllStringSubmatch(rig.Read("../../../docs/alerts.yml"), -1)
	wantEqual(t, "the alerts use metrics", len(used) > 5, true)
	for _, use := range used {
		wantEqual(t, "an alert's "+use[1]+" exists", exposed[use[1]], true)
		for value := range strings.FieldsFuncSeq(use[2], func(r rune) bool { return r == '|' }) {
			_, exists := samples[use[1]+" "+value]
			wantEqual(t, "an alert's "+use[1]+" has "+value, exists, true)
		}
	}

	rig.Start(t, `exec 3<>"/dev/tcp/${1/://}"; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
		page=$(sed '1,/^\r$/d' <&3); [[ $page == *leasefs_holds* ]] && promtool check metrics <<<"$page"`, address).Want(0)
	for request, want := range map[string]string{"GET / HTTP/1.1": "404", "PUT /metrics HTTP/1.1": "405", "hello": "400", "HEAD /metrics?x HTTP/1.0": "200"} {
		conn, err := net.Dial("tcp", address)
		rig.Must(t, err)
		fmt.Fprintf(conn, "%s\r\n\r\n", request)
		reply, _ := io.ReadAll(conn)
		conn.Close()
		wantEqual(t, request, strings.HasPrefix(string(reply), "HTTP/1.1 "+want) && !strings.Contains(string(reply), "leasefs_"), true)
	}
	rig.StartMount(t, storage, "--metrics", address).Want(74, "--metrics", "address already in use")
	rig.StartMount(t, storage, "--metrics", "9100").Want(64, `--metrics is "9100"`)

	socket := filepath.Join(rig.Dir(t), "metrics")
	browser := rig.Mount(t, storage, "--read-only", "--metrics", socket)
	browser.Signal(syscall.SIGKILL)
	browser.Wait()
	browser.Restart()
	wantEqual(t, "browsing", scrape(t, "unix", socket, shownName)["leasefs_lockspace_state browsing"], 1)

	path.Set(t, rig.Hang)
	await("leasefs_lockspace_failures_total", positive)
	await("leasefs_renewal_failures_total", positive)
	wantEqual(t, "time left", samples["leasefs_fencing_in_seconds"], 0)
	rig.Leasefs(t, "status", h.Mountpoint).Want(0, "this mount: failed", "db        unknown")
	wantPlain(t, "the log", h.Stderr())
	path.Set(t, rig.Healthy)
}

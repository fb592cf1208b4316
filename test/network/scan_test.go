//go:build e2e && linux

package network

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/petiole/petiole/internal/discovery/builtin"
	"github.com/petiole/petiole/internal/discovery/scan"
	"github.com/petiole/petiole/internal/testkit/netnstest"
	"github.com/petiole/petiole/internal/testkit/sysfstest"
	"github.com/petiole/petiole/pkg/api"
)

func TestAScanFindsAvahisServicesOfEveryType(t *testing.T) {
	netnstest.Run(t, func(node *netnstest.Host) {
		lan, printer := node.NewLAN(), node.NewHost()
		lan.Attach(node, "eth0", "192.0.2.1/24")
		lan.Attach(printer, "eth0", "192.0.2.10/24")
		startAvahi(t, printer)
		host := scan.Host{Root: sysfstest.New(t, sysfstest.Options{}, sysfstest.Sample(t).Only("host")).Root}
		var err error
		host.Handlers, err = builtin.BuiltIn(builtin.Options{HostRoot: host.Root, Log: slog.Default()})
		if err != nil {
			t.Fatal(err)
		}
		ask := func(question scan.Question) scan.Answer {
			answer, err := host.Answer(t.Context(), question)
			if err != nil {
				t.Fatal(err)
			}
			return answer
		}

		suggestion := ask(scan.Question{Suggest: `Café Printer v1\.2._ipp._tcp.local`}).Suggestion
		devices := ask(scan.Question{Try: []scan.Query{{Handler: suggestion.Handler, Details: suggestion.Details}}}).Outcomes[0].Devices
		if len(devices) != 1 || devices[0].Properties[suggestion.Variable] != "192.0.2.10" {
			t.Fatalf("%+v finds %+v", suggestion, devices)
		}

		devices[0].Identity = api.Identity{Port: "as an inventory rewrites it"}
		host.Offered = []scan.Offered{{Configuration: api.Key{Namespace: "office", Name: "printer"}, Device: devices[0]}}
		answer := ask(scan.Question{List: &scan.List{Network: true}})
		var rows []string
		for _, u := range answer.Units {
			rows = append(rows, fmt.Sprintln(u.Name, u.IDs, u.Port, u.Configurations))
		}
		want := []string{"Café Printer v1.2 _ipp._tcp 192.0.2.10 [office/printer]\n", "Café Printer v1.2 _ssh._tcp 192.0.2.10 []\n"}
		if !slices.Equal(rows, want) || answer.Warnings != nil {
			t.Errorf("the rows are %q, and the warnings %q", rows, answer.Warnings)
		}
	})
}

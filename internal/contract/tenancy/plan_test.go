package tenancy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/pkg/api"
)

// configs reads lines of "namespace/name chosen stored allowed...", with - for none, the oldest first.
func configs(lines ...string) (all []*api.Configuration) {
	for i, line := range lines {
		words := strings.Fields(strings.ReplaceAll(line+" ", " - ", " _ "))
		c := &api.Configuration{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(time.Unix(int64(i), 0))}}
		c.Namespace, c.Name, _ = strings.Cut(words[0], "/")
		c.Spec.ResourceName, c.Status.ResourceName = strings.Trim(words[1], "-_"), strings.Trim(words[2], "-_")
		c.Spec.AllowedNamespaces = words[3:]
		all = append(all, c)
	}
	return all
}

func device(namespace, configuration, resource string) []*api.Instance {
	return []*api.Instance{{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace},
		Spec:       api.InstanceSpec{ConfigurationName: configuration}, Status: api.InstanceStatus{ResourceName: resource},
	}}
}

func TestEachNameHasItsOwnersRule(t *testing.T) {
	const cam = "a/cam - akri.sh/cam b"
	long := strings.Repeat("n", 70)
	pool := api.PooledResource(long)
	rare := api.DeviceResource(pool, "0123456789ab")
	for name, test := range map[string]struct {
		Cluster
		// allowed has, for each resource, which of the namespaces a, b and x may request it.
		allowed   map[string]string
		obstacles string
	}{
		"prefixes": {Cluster{Configurations: configs(cam, "x/cam-202401 - akri.sh/cam-202401")}, map[string]string{
			"akri.sh/cam": "ab", "akri.sh/cam-0a1b2c": "ab", "akri.sh/cam-0a1b2c3d": "ab", "akri.sh/cam-2": "abx", "akri.sh/camera": "abx",
			"akri.sh/cam-2-0a1b2c": "abx", "akri.sh/cam-202401": "abx", "akri.sh/cam-202401-0a1b2c": "abx", "x.akri.sh/cam": "abx",
		}, ""},
		"a long name": {
			Cluster{Configurations: configs("a/" + long + " - " + pool + " a"), Devices: device("a", long, rare)},
			map[string]string{pool: "a", api.DeviceResource(pool, "0a1b2c"): "a", api.DeviceResource(pool, "0a1b2c3d"): "a", rare: "a"}, "",
		},
		"ahead of the agents": {
			Cluster{Configurations: configs("a/cam - - b")}, map[string]string{"akri.sh/cam": "ab", "a.akri.sh/cam": "ab"}, "a/cam Pending",
		},
		"a namesake": {
			Cluster{Configurations: configs("x/cam - x.akri.sh/cam x", cam)}, map[string]string{"akri.sh/cam": "ab", "x.akri.sh/cam-0a1b2c": "x"}, "",
		},
		"closing another's": {
			Cluster{Configurations: configs("x/early akri.sh/cam - x", "a/cam - akri.sh/cam", "x/late akri.sh/cam akri.sh/cam x")},
			map[string]string{"akri.sh/cam": "abx"}, "x/early Pending, x/late ResourceNameTaken",
		},
		"opening another's": {
			Cluster{Configurations: configs(cam, "x/late akri.sh/cam akri.sh/cam")}, map[string]string{"akri.sh/cam": "ab"}, "",
		},
		"opening another's device": {
			Cluster{Configurations: configs(cam, "x/cam-0a1b2c - akri.sh/cam-0a1b2c"), Devices: device("a", "cam", "akri.sh/cam-0a1b2c")},
			map[string]string{"akri.sh/cam-0a1b2c": "ab"}, "",
		},
		"closing another's device": {
			Cluster{Configurations: configs("a/cam - akri.sh/cam", "x/cam-0a1b2c - akri.sh/cam-0a1b2c x"), Devices: device("a", "cam", "akri.sh/cam-0a1b2c")},
			map[string]string{"akri.sh/cam-0a1b2c": "abx"}, "x/cam-0a1b2c ResourceNameTaken",
		},
		"another plugin's": {
			Cluster{Configurations: configs("x/gpu example.com/gpu - x", "x/forged - example.com/gpu x"), Devices: device("x", "gpu", "example.com/gpu")},
			map[string]string{"example.com/gpu": "abx"}, "x/forged Pending, x/gpu Pending",
		},
		"one name for different nodes": {
			Cluster{Configurations: configs("a/one squat.ai/z squat.ai/z b", "b/two squat.ai/z squat.ai/z a b")}, map[string]string{"squat.ai/z": "ab"}, "",
		},
		"created again": {
			Cluster{Configurations: configs("a/z squat.ai/z - a"), Present: Rules{"squat.ai/z": "a/z b"}}, map[string]string{"squat.ai/z": "a"}, "a/z Pending",
		},
		"deleted": {
			Cluster{Configurations: configs("x/new - akri.sh/new"), Lingering: Rules{"akri.sh/cam": "a/cam b", "akri.sh/new": "a/new"}},
			map[string]string{"akri.sh/cam-0a1b2c": "ab", "akri.sh/new": "abx"}, "",
		},
	} {
		plan := test.Plan()
		for resource, want := range test.allowed {
			got := slices.DeleteFunc([]string{"a", "b", "x"}, func(namespace string) bool { return !plan.Rules.For(resource).Allows(namespace) })
			if strings.Join(got, "") != want {
				t.Errorf("%s: %s is open to %v, want %s; the rules are %v", name, resource, got, want, plan.Rules)
			}
		}
		var obstacles []string
		for _, key := range slices.SortedFunc(maps.Keys(plan.Obstacles), api.Key.Compare) {
			obstacles = append(obstacles, key.String()+" "+string(plan.Obstacles[key].Reason))
		}
		if got := strings.Join(obstacles, ", "); got != test.obstacles {
			t.Errorf("%s: the obstacles are %q, want %q", name, got, test.obstacles)
		}
		checkStorable(t, plan.Rules)
	}
}

func checkStorable(t *testing.T, rules Rules) {
	t.Helper()
	annotations := map[string]string{"meta.helm.sh/release-name": "petiole"}
	for key, value := range rules.Changes(nil) {
		if value != nil {
			annotations[key] = *value
		}
	}
	if faults := apivalidation.ValidateAnnotations(annotations, nil); len(faults) > 0 || !maps.Equal(Read(annotations), rules) {
		t.Errorf("the rules cannot be stored and read back: %v", faults)
	}
}

func TestNamespaceIsMatchedWhole(t *testing.T) {
	for _, namespace := range []string{"plan", "plant2", "la", "ab", "cam"} {
		if Rule("plant/cam lab").Allows(namespace) {
			t.Errorf("%s is allowed", namespace)
		}
	}
}

func numbered(count int, format, allowed string) (lines []string) {
	for i := range count {
		name := fmt.Sprintf(format, i)
		lines = append(lines, fmt.Sprintf("production/%s - akri.sh/%[1]s %s", name, allowed))
	}
	return lines
}

func TestLongListsHarmOnlyThemselvesAndFailClosed(t *testing.T) {
	var huge string
	for i := range api.MaxAllowedNamespaces {
		huge += fmt.Sprintf(" %063d", i)
	}
	plan := Cluster{Configurations: configs(slices.Concat(numbered(20, "hog%d", huge), numbered(1000, "camera-front-%d", "team-blue team-green staging"))...)}.Plan()
	checkStorable(t, plan.Rules)
	if len(plan.Obstacles) == 0 || len(plan.Rules) != 1020 {
		t.Fatalf("there are %d obstacles and %d rules", len(plan.Obstacles), len(plan.Rules))
	}
	for key, obstacle := range plan.Obstacles {
		if rule := plan.Rules.For("akri.sh/" + key.Name); !strings.HasPrefix(key.Name, "hog") || obstacle.Reason != api.ReasonLimitExceeded || string(rule) != key.String() {
			t.Errorf("%s has %v, and the rule %.50q", key, obstacle, rule)
		}
	}
}

func TestTheLatestOfTooManyAreToldSo(t *testing.T) {
	plan := Cluster{Configurations: configs(numbered(2400, "camera-%040d", "production")...)}.Plan()
	checkStorable(t, plan.Rules)
	if len(plan.Rules)+len(plan.Obstacles) != 2400 || len(plan.Obstacles) == 0 || plan.Rules.For(fmt.Sprintf("akri.sh/camera-%040d", 0)).Allows("x") {
		t.Errorf("there are %d obstacles and %d rules", len(plan.Obstacles), len(plan.Rules))
	}
}

package inventory

import (
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestReleaseNeedsProof(t *testing.T) {
	web, other := api.Key{Namespace: "default", Name: "web"}, api.Key{Namespace: "default", Name: "other"}
	ended := func(v *Holders) { v.Pods = map[string]Pod{} }
	unrecorded := func(v *Holders) { v.Records = nil }
	finished := func(v *Holders) {
		for uid, pod := range v.Pods {
			pod.Finished = true
			v.Pods[uid] = pod
		}
	}
	static := func(v *Holders) {
		v.Records[0].PodUID, v.Pods = "0123abcd", map[string]Pod{"0123abcd": podFor(web, pooled)}
	}
	replacedBy := func(resource string) func(*Holders) {
		return func(v *Holders) { v.Pods = map[string]Pod{"uid-other": podFor(other, resource)} }
	}
	earlierRecord := func(v *Holders) { v.Records[0] = recordOf(other, deviceplugin.Grant{}, pooled, id0) }
	type changes = []func(*Holders)
	for name, test := range map[string]struct {
		// seen has the agent look once while the pod runs, after the first change.
		seen, freed bool
		changes     changes
	}{
		"the pod runs":                         {},
		"the pod is gone":                      {freed: true, changes: changes{ended}},
		"the pod has finished":                 {freed: true, changes: changes{finished}},
		"only the watch lacks the pod":         {changes: changes{ended, func(v *Holders) { v.Proof = false }}},
		"the pods are not known":               {changes: changes{func(v *Holders) { v.Pods = nil }}},
		"the list was begun before the grant":  {changes: changes{ended, func(v *Holders) { v.Begun = 0 }}},
		"the record is still to come":          {changes: changes{unrecorded}},
		"the record is of an earlier holder":   {changes: changes{earlierRecord}},
		"the answer never reached the kubelet": {freed: true, changes: changes{unrecorded, replacedBy(own)}},
		"the known holder's record is lost":    {seen: true, changes: changes{func(*Holders) {}, unrecorded}},
		"another pod waits for its record":     {seen: true, freed: true, changes: changes{func(*Holders) {}, replacedBy(pooled)}},
		"a static pod's mirror is gone":        {seen: true, changes: changes{static, ended}},
		"a static pod has finished":            {seen: true, freed: true, changes: changes{static, finished}},
		"a static pod's record is gone too":    {seen: true, freed: true, changes: changes{static, ended, unrecorded}},
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := echoBench(t, 1)
			grant := b.mustAllocate(pooled, id0)
			view := b.holdersFor(web, grant, pooled, id0)
			view.Proof = true
			for i, change := range test.changes {
				change(&view)
				if i == 0 && test.seen {
					b.SetHolders(view)
				}
			}
			b.SetHolders(view)
			if b.Holding() == test.freed {
				t.Errorf("freed is %v, want %v", !b.Holding(), test.freed)
			}
		})
	}
}

func TestAStaticPodsSlot(t *testing.T) {
	b, _ := echoBench(t, 1)
	view := b.holdersFor(api.Key{Name: "static"}, b.mustAllocate(pooled, id0), pooled, id0)
	view.Records[0].PodUID = "0123abcd"
	mirrored := map[string]Pod{"0123abcd": podFor(api.Key{Name: "static"}, pooled)}
	step := func(what string, after time.Duration, records []deviceplugin.Record, pods map[string]Pod, held bool) {
		t.Helper()
		b.pass(after)
		b.SetHolders(Holders{Begun: b.Mark(), Records: records, Pods: pods, Proof: true, Patience: 6 * time.Second})
		if b.Holding() != held {
			t.Fatalf("%s: held is %v", what, !held)
		}
	}
	step("before its record", 5*time.Second, nil, map[string]Pod{}, true)
	step("with a record, and never a mirror", time.Hour, view.Records, map[string]Pod{}, true)
	step("with a mirror", time.Hour, view.Records, mirrored, true)
	step("just after the mirror went", time.Hour, view.Records, map[string]Pod{}, true)
	b.SetHolders(Holders{Begun: b.Mark(), Records: view.Records, Pods: map[string]Pod{}, Proof: true, AllMirrored: true})
	step("once the kubelet has said that it has ended", time.Second, view.Records, map[string]Pod{}, false)
}

func TestOfTwoAnswersForOneIDTheLaterDecidesTheSpec(t *testing.T) {
	b, _ := echoBench(t, 1)
	b.SetRuntime("containerd://2.2.10")
	web := api.Key{Name: "web"}
	first, second := b.mustAllocate(pooled, id0), b.mustAllocate(pooled, id0)
	view := b.holdersFor(web, second, pooled, id0)
	view.Records = append(view.Records, recordOf(web, first, pooled, id0))
	view.Records[1].Container = "init"
	b.flush()
	version := b.specs[second.CDIDevices[0]].Version
	for range 2 {
		slices.Reverse(view.Records)
		b.restart()
		b.SetHolders(view)
		b.flush()
		if b.specs[second.CDIDevices[0]].Version != version {
			t.Errorf("the specs are now %+v", b.specs)
		}
	}
}

func TestARecordOfAnEndedPodTakesNoSlotAtARestart(t *testing.T) {
	b, _ := echoBench(t, 1)
	view := b.holdersFor(api.Key{Name: "web"}, b.mustAllocate(pooled, id0), pooled, id0)
	b.releaseAll()
	b.restart()
	for _, pods := range []map[string]Pod{nil, {}} {
		b.SetHolders(Holders{Records: view.Records, Pods: pods})
		b.wantList(own, "+"+id0)
	}
}

func TestASlotThatTheKubeletGaveToTwoPodsIsHeldUntilBothHaveEnded(t *testing.T) {
	b, _ := echoBench(t, 1)
	first := b.holdersFor(api.Key{Name: "first"}, b.mustAllocate(pooled, id0), pooled, id0)
	both := b.holdersFor(api.Key{Name: "second"}, b.mustAllocate(pooled, id0), pooled, id0)
	both.Records = append(both.Records, first.Records...)
	both.Pods["uid-first"], both.Proof = first.Pods["uid-first"], true
	b.SetHolders(both)
	delete(both.Pods, "uid-second")
	b.SetHolders(both)
	b.wantList(own, "-"+id0)
	delete(both.Pods, "uid-first")
	b.SetHolders(both)
	b.wantList(own, "+"+id0)
}

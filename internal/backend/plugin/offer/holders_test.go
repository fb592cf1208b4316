package offer_test

import (
	"slices"
	"testing"
	"time"

	"github.com/petiole/petiole/internal/backend/plugin/offer"
	"github.com/petiole/petiole/internal/testkit/inventorytest"
	"github.com/petiole/petiole/pkg/api"
	"github.com/petiole/petiole/pkg/deviceplugin"
)

func TestReleaseNeedsProof(t *testing.T) {
	web, other := api.Key{Namespace: "default", Name: "web"}, api.Key{Namespace: "default", Name: "other"}
	ended := func(v *offer.Holders) { v.Pods = map[string]offer.Pod{} }
	unrecorded := func(v *offer.Holders) { v.Records = nil }
	finished := func(v *offer.Holders) {
		for uid, pod := range v.Pods {
			pod.Finished = true
			v.Pods[uid] = pod
		}
	}
	static := func(v *offer.Holders) {
		v.Records[0].PodUID, v.Pods = "0123abcd", map[string]offer.Pod{"0123abcd": inventorytest.PodFor(web, pooled)}
	}
	replacedBy := func(resource string) func(*offer.Holders) {
		return func(v *offer.Holders) {
			v.Pods = map[string]offer.Pod{"uid-other": inventorytest.PodFor(other, resource)}
		}
	}
	arriving := func(v *offer.Holders) {
		pod := v.Pods["uid-other"]
		pod.Arriving = true
		v.Pods["uid-other"] = pod
	}
	earlierRecord := func(v *offer.Holders) {
		v.Records[0] = inventorytest.RecordOf(other, deviceplugin.Grant{}, pooled, id0)
	}
	type changes = []func(*offer.Holders)
	for name, test := range map[string]struct {
		// seen has the agent look once while the pod runs, after the first change.
		seen, freed bool
		changes     changes
	}{
		"the pod runs":                         {},
		"the pod is gone":                      {freed: true, changes: changes{ended}},
		"the pod has finished":                 {freed: true, changes: changes{finished}},
		"only the watch lacks the pod":         {changes: changes{ended, func(v *offer.Holders) { v.Proof = false }}},
		"the pods are not known":               {changes: changes{func(v *offer.Holders) { v.Pods = nil }}},
		"the list was begun before the grant":  {changes: changes{ended, func(v *offer.Holders) { v.Begun = 0 }}},
		"the record is still to come":          {changes: changes{unrecorded}},
		"the record is of an earlier holder":   {changes: changes{earlierRecord}},
		"the answer never reached the kubelet": {freed: true, changes: changes{unrecorded, replacedBy(own)}},
		"the known holder's record is lost":    {seen: true, changes: changes{func(*offer.Holders) {}, unrecorded}},
		"another pod waits for its record":     {seen: true, freed: true, changes: changes{func(*offer.Holders) {}, replacedBy(pooled)}},
		"another pod is about to take it":      {seen: true, changes: changes{func(*offer.Holders) {}, replacedBy(pooled), arriving}},
		"a pod arrives for the other name":     {seen: true, freed: true, changes: changes{func(*offer.Holders) {}, replacedBy(own), arriving}},
		"a static pod's mirror is gone":        {seen: true, changes: changes{static, ended}},
		"a static pod has finished":            {seen: true, freed: true, changes: changes{static, finished}},
		"a static pod's record is gone too":    {seen: true, freed: true, changes: changes{static, ended, unrecorded}},
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := inventorytest.NewEcho(t, 1)
			grant := b.MustAllocate(pooled, id0)
			view := b.HoldersFor(web, grant, pooled, id0)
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
	b, _ := inventorytest.NewEcho(t, 1)
	view := b.HoldersFor(api.Key{Name: "static"}, b.MustAllocate(pooled, id0), pooled, id0)
	view.Records[0].PodUID = "0123abcd"
	mirrored := map[string]offer.Pod{"0123abcd": inventorytest.PodFor(api.Key{Name: "static"}, pooled)}
	step := func(what string, after time.Duration, records []deviceplugin.Record, pods map[string]offer.Pod, held bool) {
		t.Helper()
		b.Pass(after)
		b.SetHolders(offer.Holders{Begun: b.Mark(), Records: records, Pods: pods, Proof: true, Patience: 6 * time.Second})
		if b.Holding() != held {
			t.Fatalf("%s: held is %v", what, !held)
		}
	}
	step("before its record", 5*time.Second, nil, map[string]offer.Pod{}, true)
	step("with a record, and never a mirror", time.Hour, view.Records, map[string]offer.Pod{}, true)
	step("with a mirror", time.Hour, view.Records, mirrored, true)
	step("just after the mirror went", time.Hour, view.Records, map[string]offer.Pod{}, true)
	b.SetHolders(offer.Holders{Begun: b.Mark(), Records: view.Records, Pods: map[string]offer.Pod{}, Proof: true, AllMirrored: true})
	step("once the kubelet has said that it has ended", time.Second, view.Records, map[string]offer.Pod{}, false)
}

func TestTheOrderChangesOnceItsPodIsKnown(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	view := b.HoldersFor(api.Key{Name: "web"}, b.MustAllocate(pooled, id0), pooled, id0)
	b.Flush()
	b.SetHolders(view)
	changed := b.Offers.Changes().Specs
	if len(changed) != 1 || b.Offers.Delivery(changed[0]).PodUID != view.Records[0].PodUID {
		t.Errorf("these have changed: %v", changed)
	}
}

func TestOfTwoAnswersForOneIDTheLaterDecidesTheSpec(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	b.SetRuntime("containerd://2.2.10")
	web := api.Key{Name: "web"}
	first, second := b.MustAllocate(pooled, id0), b.MustAllocate(pooled, id0)
	view := b.HoldersFor(web, second, pooled, id0)
	view.Records = append(view.Records, inventorytest.RecordOf(web, first, pooled, id0))
	view.Records[1].Container = "init"
	b.Flush()
	version := b.Specs[second.CDIDevices[0]].Version
	for range 2 {
		slices.Reverse(view.Records)
		b.Restart()
		b.SetHolders(view)
		b.Flush()
		if b.Specs[second.CDIDevices[0]].Version != version {
			t.Errorf("the specs are now %+v", b.Specs)
		}
	}
}

func TestARecordOfAnEndedPodTakesNoSlotAtARestart(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	view := b.HoldersFor(api.Key{Name: "web"}, b.MustAllocate(pooled, id0), pooled, id0)
	b.ReleaseAll()
	b.Restart()
	for _, pods := range []map[string]offer.Pod{nil, {}} {
		b.SetHolders(offer.Holders{Records: view.Records, Pods: pods})
		b.WantList(own, "+"+id0)
	}
}

func TestASlotThatTheKubeletGaveToTwoPodsIsHeldUntilBothHaveEnded(t *testing.T) {
	b, _ := inventorytest.NewEcho(t, 1)
	first := b.HoldersFor(api.Key{Name: "first"}, b.MustAllocate(pooled, id0), pooled, id0)
	both := b.HoldersFor(api.Key{Name: "second"}, b.MustAllocate(pooled, id0), pooled, id0)
	both.Records = append(both.Records, first.Records...)
	both.Pods["uid-first"], both.Proof = first.Pods["uid-first"], true
	b.SetHolders(both)
	delete(both.Pods, "uid-second")
	b.SetHolders(both)
	b.WantList(own, "-"+id0)
	delete(both.Pods, "uid-first")
	b.SetHolders(both)
	b.WantList(own, "+"+id0)
}

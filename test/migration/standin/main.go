//go:build e2e

// Command standin behaves towards the kubelet and the API server as Akri's agent is described to:
// the same resources, IDs, claims, finalizers and unforced applies. It shares no code with Petiole's agent.
//
// It knows debugEcho's devices, which are shared, and those of /devices/virtual/mem that a rule
// names by KERNEL. Like Akri it never frees an instance-level claim. It resyncs, and frees the
// others, within seconds rather than minutes. With the argument "cleanup" it is the chart's hook.
package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/blake2b"
)

const resync = 500 * time.Millisecond

var (
	kernelTerm   = regexp.MustCompile(`KERNEL=="(\w+)"`)
	descriptions = regexp.MustCompile(`descriptions: \[(.*)\]`)
)

type agent struct {
	node   string
	server *server

	mu      sync.Mutex
	devices map[string]*device
	plugins map[string]*plugin
}

type device struct {
	object
	digest string
	// usage is as last read, and claims are this node's part of it.
	usage, claims map[string]string
	seen          map[string]time.Time
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	server, err := connect()
	if err != nil {
		return err
	}
	if len(os.Args) > 1 {
		configurations, err := server.configurations()
		for _, c := range configurations {
			err = errors.Join(err, server.call(http.MethodDelete, c.path(), nil, nil))
		}
		return err
	}
	a := &agent{node: os.Getenv("AGENT_NODE_NAME"), server: server, devices: map[string]*device{}, plugins: map[string]*plugin{}}
	for {
		if err := a.sync(ctx); err != nil {
			log.Print("failed: ", err)
		} else {
			log.Print("synced")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(resync):
		}
	}
}

func (a *agent) sync(ctx context.Context) error {
	configurations, err := a.server.configurations()
	for _, c := range configurations {
		err = errors.Join(err, a.finalize(&c))
		for id, properties := range discover(&c) {
			err = errors.Join(err, a.announce(&c, id, properties))
		}
	}
	return errors.Join(err, a.register(ctx), a.reclaim(ctx))
}

// discover returns each device's properties by its ID.
func discover(c *object) map[string]map[string]string {
	found, details := map[string]map[string]string{}, c.Spec.DiscoveryHandler.DiscoveryDetails
	for _, match := range kernelTerm.FindAllStringSubmatch(details, -1) {
		id := "/devices/virtual/mem/" + match[1]
		found[id] = map[string]string{"UDEV_DEVPATH": id, "UDEV_DEVNODE": "/dev/" + match[1]}
	}
	if match := descriptions.FindStringSubmatch(details); match != nil {
		for id := range strings.SplitSeq(match[1], ", ") {
			found[id] = map[string]string{"DEBUG_ECHO_DESCRIPTION": id}
		}
	}
	return found
}

func (a *agent) finalize(o *object) error {
	for _, name := range o.Metadata.Finalizers {
		if name == a.node {
			return nil
		}
	}
	_, err := a.server.apply(a.node+"-fin", o, fields{"finalizers": []string{a.node}}, nil)
	return err
}

func (a *agent) announce(c *object, id string, properties map[string]string) error {
	shared := c.Spec.DiscoveryHandler.Name == "debugEcho"
	hash, _ := blake2b.New(3, nil)
	hash.Write([]byte(id))
	if !shared {
		hash.Write([]byte(a.node))
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	instance := &object{Kind: "Instance", Metadata: metadata{Namespace: c.Metadata.Namespace, Name: c.Metadata.Name + "-" + digest}}
	owner := fields{"apiVersion": apiVersion, "kind": c.Kind, "name": c.Metadata.Name, "uid": c.Metadata.UID, "controller": true}

	a.mu.Lock()
	defer a.mu.Unlock()
	instance, err := a.server.apply(a.node, instance, fields{"ownerReferences": []fields{owner}}, fields{
		"configurationName": c.Metadata.Name, "cdiName": fmt.Sprintf("akri.sh/%s=%s", c.Metadata.Name, digest), "capacity": max(1, c.Spec.Capacity),
		"shared": shared, "nodes": []string{a.node}, "deviceUsage": fields{}, "brokerProperties": properties,
	})
	if err != nil {
		return err
	}
	d := a.devices[instance.Metadata.Name]
	if d == nil {
		d = &device{digest: digest, seen: map[string]time.Time{}}
		a.devices[instance.Metadata.Name] = d
	}
	d.object = *instance
	d.Spec.BrokerProperties = properties
	a.observe(d, instance)
	return a.finalize(instance)
}

func (a *agent) observe(d *device, instance *object) {
	d.usage, d.claims = instance.Spec.DeviceUsage, map[string]string{}
	for slot, usage := range d.usage {
		if usage == a.node || strings.HasSuffix(usage, ":"+a.node) {
			d.claims[slot] = usage
		}
	}
}

// setClaim takes a slot, or with an empty usage releases it by leaving it out.
func (a *agent) setClaim(d *device, slot, usage string) error {
	claims := map[string]string{}
	for other, value := range d.claims {
		if other != slot {
			claims[other] = value
		}
	}
	if usage != "" {
		claims[slot], d.seen[slot] = usage, time.Now()
	}
	instance, err := a.server.apply("dp-"+a.node, &d.object, fields{}, fields{"deviceUsage": claims})
	if err != nil {
		return err
	}
	a.observe(d, instance)
	if usage == "" && d.claims[slot] != "" {
		return fmt.Errorf("the claim %s stays, though it was left out", slot)
	}
	return nil
}

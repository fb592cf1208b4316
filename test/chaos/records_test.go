//go:build e2e

package chaos

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/test/lab"
)

// nothing stands for an empty field in a record.
const nothing = "-"

// probe is how a container learns which device it was given, and then reads that device's own name.
type probe struct{ given, read, pause string }

var (
	stickProbe  = probe{given: `${DEVICE_PATH##*/}`, read: `read name <$DEVICE_PATH`, pause: "0.1"}
	cameraProbe = probe{given: `$ONVIF_DEVICE_UUID`, read: `name=$(timeout 1 wget -qO- $ONVIF_DEVICE_SERVICE_URL)`, pause: "0.5"}
	otherProbe  = probe{given: `$ID`, read: `name=$ID`, pause: "0.1"}
)

// recorder writes a file for each start of a container: a line on what it is, and then one for each reading of its
// device. The nodes share a kernel, so its uptime is one clock for all. The FIFO gives a pause without a new process.
const recorder = `trap 'exit 0' TERM
mkfifo /dev/idle; exec 3<>/dev/idle
read now _ </proc/uptime
end=$((${now%%.*} + %d))
exec >>/records/$POD.$now 2>/dev/null
given=%s
echo $NAMESPACE $POD $KIND $WANTED ${given:--}
while [ ${now%%.*} -lt $end ]; do
	name=; %s
	read now _ </proc/uptime
	echo $now ${name:--}
	read -t %s _ <&3
done
exit 0`

func (w *world) recordsDir() string { return lab.FixtureRoot + "/" + w.s.Namespace }

// recording makes a pod record its device for some time. wanted is the device that it asks for by name, or nothing.
func (w *world) recording(k *kind, wanted string, length time.Duration) func(*corev1.PodSpec) {
	field := func(path string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	return func(spec *corev1.PodSpec) {
		container := &spec.Containers[0]
		container.Command = []string{"sh", "-c", fmt.Sprintf(recorder, int(length.Seconds()), k.probe.given, k.probe.read, k.probe.pause)}
		container.Env = []corev1.EnvVar{
			{Name: "NAMESPACE", ValueFrom: field("metadata.namespace")}, {Name: "POD", ValueFrom: field("metadata.name")},
			{Name: "KIND", Value: k.name}, {Name: "WANTED", Value: wanted},
		}
		container.VolumeMounts = []corev1.VolumeMount{{Name: "records", MountPath: "/records"}}
		records := &corev1.HostPathVolumeSource{Path: w.recordsDir(), Type: new(corev1.HostPathDirectoryOrCreate)}
		spec.Volumes = []corev1.Volume{{Name: "records", VolumeSource: corev1.VolumeSource{HostPath: records}}}
		// A network of its own would only cost time.
		spec.RestartPolicy, spec.HostNetwork = corev1.RestartPolicyNever, true
	}
}

// record is what one container wrote.
type record struct {
	node, namespace, pod, kind string
	wanted, given              string
	// The container lived at least from its first reading to its last.
	from, to time.Time
	// readings has only those that differ from the one before.
	readings []reading
}

type reading struct {
	at   time.Time
	name string
}

func (r record) String() string {
	return fmt.Sprintf("%s on %s (%s to %s)", r.pod, r.node, clock(r.from), clock(r.to))
}

// regained counts how often the container read its device again after it could not.
func (r record) regained() (count int) {
	for i := 2; i < len(r.readings); i++ {
		if r.readings[i].name == r.given {
			count++
		}
	}
	return count
}

// records returns those of the pods whose names begin with prefix, oldest first.
func (w *world) records(prefix string) (records []record) {
	var uptime unix.Timespec
	w.s.Must(unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime))
	boot := time.Now().Add(-time.Duration(uptime.Nano()))
	for _, node := range w.s.Nodes {
		paths, err := filepath.Glob(filepath.Join(w.s.Path(node, w.recordsDir()), prefix+"*"))
		w.s.Must(err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			w.s.Must(err)
			r, err := parseRecord(data, boot)
			if err != nil {
				w.s.Must(fmt.Errorf("%s: %w", path, err))
			}
			if r.node = node; len(r.readings) > 0 {
				records = append(records, r)
			}
		}
	}
	slices.SortFunc(records, func(a, b record) int { return cmp.Or(a.from.Compare(b.from), cmp.Compare(a.pod, b.pod)) })
	return records
}

func parseRecord(data []byte, boot time.Time) (r record, err error) {
	whole := data[:bytes.LastIndexByte(data, '\n')+1]
	header, lines, found := strings.Cut(string(whole), "\n")
	if !found {
		return r, nil
	}
	if _, err := fmt.Sscan(header, &r.namespace, &r.pod, &r.kind, &r.wanted, &r.given); err != nil {
		return r, err
	}
	for line := range strings.Lines(lines) {
		uptime, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		sinceBoot, err := time.ParseDuration(uptime + "s")
		if err != nil {
			return r, err
		}
		r.to = boot.Add(sinceBoot)
		if len(r.readings) == 0 {
			r.from = r.to
		}
		if len(r.readings) == 0 || r.readings[len(r.readings)-1].name != name {
			r.readings = append(r.readings, reading{r.to, name})
		}
	}
	return r, nil
}

// together returns, for each record's start, all the records that were alive then. They must come oldest first.
func together(records []record) (groups [][]record) {
	var alive []record
	for _, r := range records {
		alive = slices.DeleteFunc(alive, func(earlier record) bool { return !earlier.to.After(r.from) })
		alive = append(alive, r)
		groups = append(groups, slices.Clone(alive))
	}
	return groups
}

func only(records []record, keep func(record) bool) []record {
	return slices.DeleteFunc(slices.Clone(records), func(r record) bool { return !keep(r) })
}

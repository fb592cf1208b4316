// Package clustertest gives tests the objects of a small healthy cluster.
package clustertest

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// Healthy has the node edge, an agent's pod, then a controller's, and Configuration home/zigbee with one free
// device of group 20. The controller has written no status.
func Healthy() *diagnose.Cluster {
	config := api.Configuration{
		ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "zigbee", UID: "config", Generation: 1},
		Status:     api.ConfigurationStatus{ResourceName: "akri.sh/zigbee"},
	}
	return &diagnose.Cluster{
		Now:            time.Unix(1e9, 0),
		Gaps:           map[diagnose.Source]diagnose.Gap{},
		Configurations: []api.Configuration{config},
		Instances: []api.Instance{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "home", Name: "zigbee-a9edf2", OwnerReferences: []metav1.OwnerReference{{
				APIVersion: api.APIVersion, Kind: api.KindConfiguration, Name: config.Name, UID: config.UID, Controller: new(true),
			}}},
			Spec: api.InstanceSpec{
				ConfigurationName: "zigbee", Capacity: 1, Nodes: []string{"edge"},
				BrokerProperties: map[string]string{"DEVICE_GID": "20", "UDEV_DEVNODE": "/dev/ttyUSB0"},
			},
			Status: api.InstanceStatus{Presence: api.Present, ResourceName: "akri.sh/zigbee-a9edf2"},
		}},
		AgentStatuses: []api.AgentStatus{{ObjectMeta: metav1.ObjectMeta{Name: "edge"}, Status: api.AgentReport{
			Version:    "v1",
			Runtime:    api.Runtime{Injection: api.InjectionDeviceNodes, Message: "containerd has CDI from 1.7 on"},
			Conditions: []metav1.Condition{{Type: api.ConditionKubeletConnected, Status: metav1.ConditionTrue}},
			Configurations: []api.ConfigurationReport{
				{Namespace: "home", Name: "zigbee", UID: config.UID, ObservedGeneration: 1, Devices: 1, Reason: api.ReasonDevicesFound},
			},
		}}},
		Nodes:      []corev1.Node{Node("edge")},
		SystemPods: []corev1.Pod{Pod(diagnose.AgentName, "edge"), Pod(diagnose.ControllerName, "edge")},
	}
}

// Node is ready, and has the label host.
func Node(name string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"host": name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

// Pod runs, and has name as its diagnose.NameLabel.
func Pod(name, node string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "petiole-system", Name: name + "-" + node, Labels: map[string]string{diagnose.NameLabel: name}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main"}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}},
	}
}

// Hold gives a device's first slot to a pod on edge.
func Hold(device *api.Instance, pod string) {
	slot := api.SlotID(device.Name, 0)
	device.Spec.DeviceUsage = map[string]string{slot: api.Usage("edge", slot)}
	device.Status.Holders = []api.Holder{{Slot: slot, Node: "edge", Pod: pod}}
}

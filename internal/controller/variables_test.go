package controller

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/testkit/apitest"
	"github.com/petiole/petiole/pkg/api"
)

const (
	ownDevice = `"resources":{"limits":{"{{PLACEHOLDER}}":"1"}}`
	usesLogin = `{"containers":[{"name":"a","args":["$(ONVIF_DEVICE_USERNAME):$(ONVIF_DEVICE_PASSWORD)"],` + ownDevice + `},{"name":"b"}]}`
)

func withPod(spec string) api.ConfigurationSpec {
	return api.ConfigurationSpec{BrokerSpec: &api.BrokerSpec{BrokerPodSpec: raw(spec)}}
}

func (c *cluster) setProperties(device string, properties map[string]string) {
	c.Helper()
	edit(c, apitest.Instances, device, func(i *api.Instance) { i.Spec.BrokerProperties = properties })
	c.pass(2 * time.Second)
}

// variablesOf has a line for each container.
func variablesOf(spec corev1.PodSpec) string {
	var lines []string
	for _, container := range append(spec.InitContainers, spec.Containers...) {
		line := container.Name + ":"
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil {
				variable.Value = from.SecretKeyRef.Name + "/" + from.SecretKeyRef.Key
			}
			line += " " + variable.Name + "=" + variable.Value
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func TestPropertiesAreDefinedWhereTheKubeletLacksThem(t *testing.T) {
	const spec = `{"initContainers":[{"name":"init","command":["$(IP)"]}],"containers":[
		{"name":"env","env":[{"name":"A","value":"$(NAME)$(IP) $(UNKNOWN) $$(PORT) $(PORT"}],` + ownDevice + `},
		{"name":"args","args":["$(IP)"],` + ownDevice + `},
		{"name":"own","env":[{"name":"IP","value":"mine"},{"name":"PORT","value":"$(PORT)0"}],"args":["$(IP)"]}]}`
	const want = `init: IP=192.0.2.7
env: IP=192.0.2.7 NAME=$$(SECRET)$$$$(SECRET)$$ A=$(NAME)$(IP) $(UNKNOWN) $$(PORT) $(PORT
args:%s
own: PORT=80 IP=mine PORT=$(PORT)0`
	for allocation, args := range map[api.Allocation]string{api.AllocationDevicePlugin: "", api.AllocationDRA: " IP=192.0.2.7"} {
		for _, kind := range []string{"pod", "job"} {
			config := withPod(spec)
			if kind == "job" {
				config.BrokerSpec = &api.BrokerSpec{BrokerJobSpec: raw(`{"template":{"spec":` + spec + `}}`)}
			}
			config.Allocation = allocation
			t.Run(string(allocation)+"/"+kind, func(t *testing.T) {
				simulate(t, config, func(c *cluster) {
					c.device("cam-1", 1, "a")
					c.setProperties("cam-1", map[string]string{"IP": "192.0.2.7", "PORT": "80", "NAME": "$(SECRET)$$(SECRET)$"})
					c.start()
					if kind == "job" {
						c.equal("variables", variablesOf(get[batchv1.Job](c, jobs, "cam-1-1-job").Spec.Template.Spec), fmt.Sprintf(want, args))
					} else {
						c.equal("variables", variablesOf(c.pod("cam-1-pod").Spec), fmt.Sprintf(want, args))
					}
				})
			})
		}
	}
}

func TestADeviceFileIsNamedAsTheContainerHasIt(t *testing.T) {
	spec := withPod(`{"containers":[{"name":"a","env":[{"name":"A","value":"$(MAIN) $(SECOND) $(OWN)"}],` + ownDevice + `}]}`)
	spec.ContainerPath, spec.BrokerProperties = "/dev/zigbee", map[string]string{"OWN": "/dev/ttyUSB0"}
	simulate(t, spec, func(c *cluster) {
		c.device("cam-1", 1, "a")
		c.setProperties("cam-1", map[string]string{"MAIN": "/dev/ttyUSB0", "SECOND": "/dev/ttyUSB1", "OWN": "/dev/ttyUSB0"})
		c.start()
		edit(c, apitest.Instances, "cam-1", func(i *api.Instance) { i.Status.RenamedFile = "/dev/ttyUSB0" })
		c.pass(2 * time.Second)
		c.equal("variables", variablesOf(c.pod("cam-1-pod").Spec), "a: MAIN=/dev/zigbee OWN=/dev/ttyUSB0 SECOND=/dev/ttyUSB1 A=$(MAIN) $(SECOND) $(OWN)")
	})
}

// So the properties that an upgrade brings restart nothing either.
func TestACamerasNameReplacesOnlyABrokerThatUsesIt(t *testing.T) {
	for script, deletions := range map[string]int{"record": 0, "echo $ONVIF_DEVICE_NAME": 1} {
		t.Run(script, func(t *testing.T) {
			simulate(t, withPod(`{"containers":[{"name":"a","args":["`+script+`"]}]}`), func(c *cluster) {
				c.device("cam-1", 1, "a")
				c.setProperties("cam-1", map[string]string{"IP": "1"})
				c.start()
				c.setProperties("cam-1", map[string]string{"IP": "1", "ONVIF_DEVICE_NAME": "Gate", "ONVIF_DEVICE_LOCATION": "", "ONVIF_DEVICE_HARDWARE": "X"})
				c.equal("deletions", c.count("delete", apitest.Pods), deletions)
			})
		})
	}
}

func inSecret(name, key string) api.DiscoveryProperty {
	return api.DiscoveryProperty{Name: name, ValueFrom: &api.PropertySource{SecretKeyRef: &api.KeyRef{Name: "logins", Key: key}}}
}

func (c *cluster) setLogins(properties ...api.DiscoveryProperty) {
	c.Helper()
	edit(c, apitest.Configurations, "cam", func(config *api.Configuration) {
		config.Spec.DiscoveryHandler = api.DiscoveryHandler{Name: "onvif", DiscoveryProperties: properties}
	})
	c.pass(2 * time.Second)
}

func TestABrokerGetsItsOwnCamerasLoginAndNoOther(t *testing.T) {
	simulate(t, withPod(usesLogin), func(c *cluster) {
		logins := []api.DiscoveryProperty{
			{Name: "username_default", Value: new("$viewer")}, inSecret("password_default", "usual"),
			inSecret("username_AB_1", "gate-user"), inSecret("password_AB_1", "gate"),
			{Name: "username_open", Value: new("guest")},
		}
		c.setLogins(logins...)
		const usual = "$$viewer logins/usual"
		cameras := [][2]string{
			{"ab-1", "logins/gate-user logins/gate"}, {"open", "guest "}, {"ab-2", usual},
			// These would pass for the first, if a name were built from them.
			{"ab_1", usual}, {"AB_1", usual}, {"gate", usual}, {"$(ONVIF_DEVICE_NAME)", usual}, {"", usual},
		}
		for i, camera := range cameras {
			c.device(fmt.Sprint("cam-", i), 1, "a")
			c.setProperties(fmt.Sprint("cam-", i), map[string]string{"ONVIF_DEVICE_UUID": camera[0], "ONVIF_DEVICE_NAME": "ab-1", "ONVIF_DEVICE_PASSWORD": "own"})
		}
		c.start()
		for i, camera := range cameras {
			username, password, _ := strings.Cut(camera[1], " ")
			c.equal(camera[0], variablesOf(c.pod(fmt.Sprintf("cam-%d-pod", i)).Spec), "a: ONVIF_DEVICE_PASSWORD="+password+" ONVIF_DEVICE_USERNAME="+username+"\nb:")
		}
		logins[3] = inSecret("password_AB_1", "new")
		c.setLogins(logins...)
		c.equal("deletions", c.count("delete", apitest.Pods), 1)
		c.equal("the new key", c.pod("cam-0-pod").Spec.Containers[0].Env[0].ValueFrom.SecretKeyRef.Key, "new")
	})
}

func TestALoginThatCannotBeGivenIsNamed(t *testing.T) {
	username, elsewhere := inSecret("username_default", "user"), inSecret("password_default", "usual")
	elsewhere.ValueFrom.SecretKeyRef.Namespace = "vault"
	for want, logins := range map[string][]api.DiscoveryProperty{
		"neither username_<uuid> nor username_default": {inSecret("username_other", "user"), inSecret("password_other", "other")},
		"password_default is written in place":         {username, {Name: "password_default", Value: new("visible")}},
		"password_default is in the namespace vault":   {username, elsewhere},
		"in a credential list":                         {username, inSecret("password_default", "usual"), inSecret("device_credential_list", "list")},
	} {
		t.Run(want, func(t *testing.T) {
			simulate(t, withPod(usesLogin), func(c *cluster) {
				c.setLogins(logins...)
				c.device("cam-1", 1, "a")
				c.setProperties("cam-1", map[string]string{"ONVIF_DEVICE_UUID": "ab-1"})
				c.start()
				c.expect(api.ConditionBrokersReady, "False BrokerSpecInvalid", want)
				c.equal("pods", c.names(apitest.Pods), "")
				c.setLogins(username, inSecret("password_default", "usual"))
				c.equal("pods", c.names(apitest.Pods), "cam-1-pod")
			})
		})
	}
}

func TestNoBrokerStartsWithALoginThatEnvFromMayLack(t *testing.T) {
	const own, other = `{"prefix":"ONVIF_","secretRef":{"name":"own","optional":true}}`, `{"prefix":"APP_","configMapRef":{"name":"app"}}`
	for name, test := range map[string]struct{ envFrom, variables, refusal string }{
		"one source fits": {envFrom: own + "," + other, variables: "a: ONVIF_DEVICE_PASSWORD=own/DEVICE_PASSWORD"},
		"none fits":       {envFrom: other, refusal: "needs the login of camera ab-1"},
		"several fit":     {envFrom: own + `,{"configMapRef":{"name":"all"}}`, refusal: "define it in env instead"},
	} {
		t.Run(name, func(t *testing.T) {
			spec := `{"containers":[{"name":"a","args":["$(ONVIF_DEVICE_PASSWORD)"],"envFrom":[` + test.envFrom + `]}]}`
			simulate(t, withPod(spec), func(c *cluster) {
				c.setLogins()
				c.device("cam-1", 1, "a")
				c.setProperties("cam-1", map[string]string{"ONVIF_DEVICE_UUID": "ab-1"})
				c.start()
				if test.refusal != "" {
					c.expect(api.ConditionBrokersReady, "False BrokerSpecInvalid", test.refusal)
					c.equal("pods", c.names(apitest.Pods), "")
					return
				}
				pod := c.pod("cam-1-pod").Spec
				c.equal("variables", variablesOf(pod), test.variables)
				c.equal("the key is required", pod.Containers[0].Env[0].ValueFrom.SecretKeyRef.Optional == nil, true)
			})
		})
	}
}

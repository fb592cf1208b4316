MODULE := github.com/petiole/petiole
# The tag v1.2.3 gives 1.2.3, and a commit with no tag behind it 0.0.0-g<commit>.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo 0.0.0-$$(commit=$$(git describe --always --dirty --exclude '*' 2>/dev/null) && echo g$$commit || echo dev))
override VERSION := $(patsubst v%,%,$(VERSION))
IMAGE ?= petiole.local/petiole
ARCH ?= $(shell go env GOARCH 2>/dev/null)
PLATFORMS ?= linux/amd64 linux/arm64 linux/arm/v7 darwin/amd64 darwin/arm64 windows/amd64
HELM ?= helm
CONTROLLER_GEN ?= go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.21.0
PROTOGEN = go run ./hack/protogen pkg/handler/discovery.proto
PROTOCOL = internal/discovery/external/protocol/discovery.pb.go
POLICYGEN = go run ./hack/policygen
POLICY = deploy/broker-policy.yaml
GOLANGCI_LINT ?= golangci-lint

# gRPC's tracing links a template engine, whose reflection keeps every unused method in the program.
# net/http's copy of HTTP/2 is not needed, since client-go and gRPC bring their own. From Go 1.27 on, client-go's needs the last tag.
TAGS = grpcnotrace,nethttpomithttp2,http2legacy
# Most of the agent's memory is its own program, of which inlining is 8%. It stays where it makes the speed.
INLINED = runtime internal/... sync/... math/bits crypto/internal/...
SMALL = -gcflags=all=-l $(patsubst %,-gcflags=%=,$(INLINED))
GO_BUILD = CGO_ENABLED=0 go build -tags $(TAGS) $(SMALL) -trimpath -buildvcs=false -ldflags '-s -w -funcalign=8 -X $(MODULE)/internal/base/version.version=$(VERSION)'
IMAGE_PROGRAMS = $(filter-out kubectl-%,$(notdir $(wildcard cmd/*)))
IMAGE_DIR = dist/$(ARCH)
RELEASE = go run ./hack/release -version '$(VERSION)' -image '$(call tagged,$(VERSION))' -helm '$(HELM)' -charts '$(CHARTS)' -downloads '$(DOWNLOADS)' $(if $(filter-out 0 false,$(PLAIN_HTTP)),-plain-http)
# The packages share one lab, so they take turns. Tests inside one mostly wait, so many run at once.
E2E = go test -tags e2e -count=1 -p 1 -parallel 32 -v $(if $(RUN),-run '$(RUN)')

# IMAGE, with this tag if it has none.
tagged = $(IMAGE)$(if $(findstring :,$(notdir $(IMAGE))),,:$(1))
# These take a platform, such as linux/arm/v7.
part = $(word $(2),$(subst /, ,$(1)))
go_env = GOOS=$(call part,$(1),1) GOARCH=$(call part,$(1),2)$(if $(filter arm,$(call part,$(1),2)), GOARM=$(patsubst v%,%,$(or $(call part,$(1),3),v7)))
directory = dist/programs/$(subst /,-,$(1))
commands = $(if $(filter linux/%,$(1)),./cmd/...,./cmd/kubectl-petiole)
define newline


endef

.DEFAULT_GOAL := help
.PHONY: help build image image-programs dist push generate check-generated test test-arm fuzz lint e2e e2e-lab e2e-network e2e-no-cdi e2e-full e2e-usb e2e-node chaos bench demo clean need-go need-helm need-lab peers

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: need-go ## Build a static program in bin/ for each directory of cmd/
	$(GO_BUILD) -o bin/ ./cmd/...
	ln -sf kubectl-petiole bin/kubectl_complete-petiole

image: image-programs ## Build dist/image.tar, without Docker (IMAGE, ARCH)
	go run ./hack/image -name $(call tagged,dev) -o dist/image.tar $(addprefix linux/$(ARCH)=$(IMAGE_DIR)/,$(IMAGE_PROGRAMS))

image-programs: need-go
	$(call go_env,linux/$(ARCH)) $(GO_BUILD) -o $(IMAGE_DIR)/ $(addprefix ./cmd/,$(IMAGE_PROGRAMS))

dist: need-go need-helm ## Build a release in dist/release (VERSION, IMAGE, PLATFORMS, DOWNLOADS)
	@$(RELEASE) check
	rm -rf dist/programs dist/release && mkdir -p dist/release
	$(foreach p,$(PLATFORMS),$(call go_env,$(p)) $(GO_BUILD) -o $(call directory,$(p))/ $(call commands,$(p))$(newline))
	go run ./hack/image -name $(call tagged,$(VERSION)) -o dist/release/petiole-$(VERSION)-image.tar $(foreach p,$(filter linux/%,$(PLATFORMS)),$(addprefix $(p)=$(call directory,$(p))/,$(IMAGE_PROGRAMS)))
	$(RELEASE) pack $(foreach p,$(PLATFORMS),$(call directory,$(p)))

push: need-go ## Build a release, and publish its image and chart (IMAGE, CHARTS, PLAIN_HTTP=1)
	@$(RELEASE) check-push
	$(MAKE) dist VERSION='$(VERSION)'
	$(RELEASE) push

generate: need-go ## Write deploy/crds from pkg/api, the policy for broker fields, and the handler protocol's Go code from its .proto
	$(CONTROLLER_GEN) crd paths=./pkg/api output:crd:dir=deploy/crds
	code=$$($(PROTOGEN)) && printf '%s\n' "$$code" >$(PROTOCOL)
	policy=$$($(POLICYGEN)) && printf '%s\n' "$$policy" >$(POLICY)

check-generated: need-go ## Fail if a generated file is out of date
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	$(CONTROLLER_GEN) crd paths=./pkg/api output:crd:dir="$$fresh" && \
	{ diff -ru deploy/crds "$$fresh" || { echo "deploy/crds is out of date: run 'make generate'" >&2; exit 1; }; }
	@$(POLICYGEN) | diff -u $(POLICY) - || { echo "$(POLICY) is out of date: run 'make generate'" >&2; exit 1; }
	@$(PROTOGEN) | diff -u $(PROTOCOL) - || { echo "$(PROTOCOL) is out of date: run 'make generate'" >&2; exit 1; }

test: need-go ## Run the tests that need only Go
	@if [ "$$(go env CGO_ENABLED)" = 1 ] && command -v $$(go env CC | cut -d' ' -f1) >/dev/null; then \
		echo go test -race ./...; go test -race ./...; \
	else \
		echo "*** NO RACE DETECTOR: it needs cgo and a C compiler, such as gcc. ***" >&2; \
		[ "$$CI" != true ] && echo go test ./... && CGO_ENABLED=0 go test ./...; \
	fi

test-arm: need-go ## Run the unit tests for arm/v7 and arm64 under qemu-user (PLATFORMS, PACKAGES)
	hack/test-arm $(filter linux/arm%,$(PLATFORMS))

fuzz: need-go ## Run each fuzz test in turn (FUZZTIME=15s, PACKAGES, RUN=regexp)
	hack/fuzz $(or $(FUZZTIME),15s)

lint: need-go ## Run go vet and golangci-lint
	go vet ./...
	go vet -tags e2e ./...
	@command -v $(GOLANGCI_LINT) >/dev/null || { echo "golangci-lint 2 is missing: install it from conda-forge or with your package manager" >&2; exit 1; }
	$(GOLANGCI_LINT) run ./...

e2e: e2e-lab e2e-network ## Run each scenario once, as root (RUN=regexp, LAB_KEEP=1)

e2e-lab: need-lab peers image
	$(E2E) -timeout 25m $$(go list -tags e2e ./test/... | grep -v /test/network$$)

# These make their own network namespaces, so they can run beside a lab.
e2e-network: need-go peers
	$(E2E) -timeout 25m ./test/network

e2e-no-cdi: export LAB_CONTAINERD = system
e2e-no-cdi: need-lab image ## Run the main job on the machine's containerd 1, which has no CDI
	LAB_FRESH=1 $(E2E) -timeout 25m ./test/e2e ./test/devices
	LAB_FRESH=1 $(E2E) -run 'TestThePlugin/^Controller/HealthyInstall|TestThePlugin/^Controller/Faults/(Group|RootOnly)' ./test/cli

e2e-full: need-lab peers image ## Run the scenarios with their full counts
	LAB_FULL=1 $(E2E) -timeout 3h ./test/...

e2e-usb: need-go ## Test discovery on a real kernel's USB stack and udevd, under QEMU (RUN=regexp)
	E2E_USB=1 CGO_ENABLED=0 $(E2E) -timeout 20m ./test/usb

e2e-node: need-lab image ## Test a Debian node with systemd and cgroup v2, under QEMU on the lab, as root (RUN=Node/regexp)
	E2E_NODE=1 $(E2E) -timeout 45m ./test/node

chaos: need-lab image ## Inject faults on the lab under pod churn, as root (SEED=1, FAULTS=500)
	CHAOS_SEED=$(or $(SEED),1) CHAOS_FAULTS=$(or $(FAULTS),500) $(E2E) -timeout 3h ./test/chaos

bench: need-lab build image ## Measure the real programs on the lab, as root (RUN=regexp, PLUGIN='program arguments')
	BENCH=1 $(E2E) -timeout 6h ./test/bench

demo: ## Start the lab and give a pod a real device, as root
	@hack/demo

clean: ## Remove what was built
	rm -rf bin dist

need-go:
	@command -v go >/dev/null || { echo "Go is missing: install version $$(sed -n 's/^go //p' go.mod) or later. Under sudo, keep your path: sudo env PATH=\"\$$PATH\" make ..." >&2; exit 1; }

need-helm:
	@command -v '$(HELM)' >/dev/null || { echo "Helm is missing: install it, or name it with HELM=/path/to/helm" >&2; exit 1; }

need-lab:
	@hack/lab check

peers:
	@hack/install-peers
